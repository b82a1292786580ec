#include "cpu/src/tile_walk.hpp"

#include <algorithm>
#include <cstdlib>

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {
namespace {

void add_steps(Offsets& offsets, const Offsets& strides, int64_t steps) {
  for (int slot = 0; slot < SlotCount; ++slot) offsets[slot] += steps * strides[slot];
}

// A side for tiles that cut `size` into nearly equal parts, in whole vectors where there is room for that.
int64_t tile_side(int64_t size, int64_t most) {
  if (size <= most) return size;
  return std::min(round_up(ceil_div(size, ceil_div(size, most)), max_lanes), most);
}

// The axis along which an input is contiguous, if that input is strided along the `columns`.
WalkAxes::iterator find_transposed(WalkAxes& axes, const WalkAxis& columns) {
  return std::ranges::find_if(axes, [&](const WalkAxis& axis) {
    for (int slot = FirstInput; slot < Output; ++slot) {
      if (std::abs(axis.strides[slot]) == 1 && std::abs(columns.strides[slot]) > 1) return true;
    }
    return false;
  });
}

}  // namespace

WalkAxis walk_axis(const Shape& shape, int64_t axis, const WalkedArrays& arrays) {
  WalkAxis result{.size = shape[axis]};
  for (std::size_t slot = 0; slot < arrays.size(); ++slot) {
    const Array* array = arrays[slot];
    if (array == nullptr) continue;
    const int64_t own_axis = axis - shape.rank() + array->rank();
    if (own_axis >= 0 && array->shape[own_axis] != 1) result.strides[slot] = array->strides[own_axis];
  }
  return result;
}

WalkAxes joined_axes(const Shape& shape, const Shape& layout, const WalkedArrays& arrays) {
  WalkAxes axes;
  axes.reserve(layout.size() + 2);
  Offsets continuation{};  // the strides of an axis that would continue the last one
  for (int64_t place = layout.rank() - 1; place >= 0; --place) {
    if (shape[layout[place]] == 1) continue;
    const WalkAxis axis = walk_axis(shape, layout[place], arrays);
    if (!axes.empty() && axis.strides == continuation) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
    continuation = {};
    add_steps(continuation, axis.strides, axis.size);
  }
  return axes;
}

WalkAxis take_axis(WalkAxes& axes, WalkAxes::iterator axis) {
  if (axis == axes.end()) return {};
  const WalkAxis taken = *axis;
  axes.erase(axis);
  return taken;
}

TileWalk::TileWalk(const WalkAxis& rows, int64_t most_rows, const WalkAxis& columns, int64_t most_columns,
                   WalkAxes others)
    : rows(rows),
      columns(columns),
      tile_rows(tile_side(rows.size, most_rows)),
      tile_columns(tile_side(columns.size, most_columns)),
      steps_(std::move(others)) {
  const auto step_first_along = [&](const WalkAxis& axis, int64_t side, Slot counter) {
    if (side == axis.size) return;
    WalkAxis step{.size = ceil_div(axis.size, side)};
    add_steps(step.strides, axis.strides, side);
    step.strides[counter] = side;
    steps_.insert(steps_.begin(), step);
  };
  step_first_along(rows, tile_rows, FirstRow);
  step_first_along(columns, tile_columns, FirstColumn);
}

TileWalk TileWalk::elementwise(WalkAxes axes, int64_t capacity) {
  const WalkAxis columns = take_axis(axes, axes.begin());
  auto second = find_transposed(axes, columns);
  const bool transposes = second != axes.end();
  if (!transposes) second = axes.begin();
  if (second != axes.end() && second->size * columns.size < least_tile_size)
    second = std::ranges::max_element(axes, {}, &WalkAxis::size);
  const WalkAxis rows = take_axis(axes, second);
  // To transpose, a tile needs whole cache lines both ways.
  constexpr int64_t transposed_columns = 64;
  const int64_t most_columns = transposes ? std::max(transposed_columns, capacity / rows.size) : capacity;
  return {rows, capacity / tile_side(columns.size, most_columns), columns, most_columns, std::move(axes)};
}

int64_t TileWalk::group_by_output() {
  WalkAxes grouped;
  grouped.reserve(steps_.size());
  int64_t group_size = 1;
  for (const bool stays : {true, false}) {
    for (const WalkAxis& step : steps_) {
      if ((step.strides[Output] == 0) != stays) continue;
      grouped.push_back(step);
      if (stays) group_size *= step.size;
    }
  }
  steps_ = std::move(grouped);
  return group_size;
}

int64_t TileWalk::count() const {
  int64_t tiles = 1;
  for (const WalkAxis& step : steps_) tiles *= step.size;
  return tiles;
}

Offsets TileWalk::seek(int64_t index, int64_t* places) const {
  Offsets offsets{};
  for (const WalkAxis& step : steps_) {
    *places = unravel(index, step.size);
    add_steps(offsets, step.strides, *places++);
  }
  return offsets;
}

void TileWalk::advance(Offsets& offsets, int64_t* places) const {
  for (const WalkAxis& step : steps_) {
    if (++*places < step.size) return add_steps(offsets, step.strides, 1);
    add_steps(offsets, step.strides, 1 - step.size);
    *places++ = 0;
  }
}

}  // namespace hem::detail::cpu

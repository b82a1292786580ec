// Elementwise ops on arrays of any shape, strides and dtype. The walk follows the output's memory. An operand is used
// in place if it has the compute type and its rows are contiguous or broadcast, and is staged otherwise. So each op
// needs only one kernel.

#include "cpu/src/elementwise.hpp"

#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

template <class T>
void map_tile(MapOp op, const MapTile<T>& tile) {
  elementwise_kernels<T>().map(op, tile);
}

void map_tile(MapOp op, const MapTile<int64_t>& tile_ref) {
  const MapTile<int64_t> tile = tile_ref;
  with_formula<int64_t>(op, [&](const auto& formula) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t column = 0; column < tile.columns; ++column) {
        tile.out[row * tile.out_stride + column] = evaluate<int64_t>(formula, [&](int operand) {
          const MapInput<int64_t>& input = tile.inputs[operand];
          return input.data[row * input.row_stride + (column & (input.broadcasts ? 0 : -1))];
        });
      }
    }
  });
}

// A shortcut for a small op on contiguous arrays of the compute type, which costs less than planning a walk would.
// Returns false, with nothing written, for any other op.
template <class T>
bool map_small(MapOp op, const Array& out, std::initializer_list<Operand> operands) {
  const int64_t count = out.numel();
  if (count > tile_capacity || out.dtype != dtype_of<T>() || !out.is_contiguous()) return false;
  T numbers[max_operands];
  MapTile<T> tile{.out = out.data<T>(), .columns = count};
  int next = 0;
  for (const auto& [array, number] : operands) {
    if (array == nullptr) {
      numbers[next] = number.template to<T>();
      tile.inputs[next] = {.data = numbers + next, .broadcasts = true};
    } else if (array->dtype == out.dtype &&
               (array->numel() == 1 || (array->numel() == count && array->is_contiguous()))) {
      tile.inputs[next] = {.data = array->template data<T>(), .broadcasts = array->numel() == 1};
    } else {
      return false;
    }
    ++next;
  }
  map_tile(op, tile);
  return true;
}

// Whether the kernel can take every array's rows as they are, so that no buffer limits the size of a tile.
bool maps_in_place(const WalkedArrays& arrays, const WalkAxis& columns, DType compute) {
  for (int slot = FirstInput; slot <= Output; ++slot) {
    const bool has_rows = columns.strides[slot] == 1 || (columns.strides[slot] == 0 && slot != Output);
    if (arrays[slot] != nullptr && (arrays[slot]->dtype != compute || !has_rows)) return false;
  }
  return map_form(columns) == TileForm::Rows;
}

template <class T>
void map_tiles(MapOp op, const Array& out, std::initializer_list<Operand> operands) {
  const WalkedArrays arrays = walked_arrays(out, operands);
  WalkAxes axes = joined_axes(out.shape, out.layout(), arrays);
  const bool in_place = !axes.empty() && maps_in_place(arrays, axes.front(), dtype_of<T>());
  const TileWalk walk =
      TileWalk::elementwise(std::move(axes), in_place ? in_place_capacity(out.numel()) : tile_capacity);
  parallel_for(walk.count(), walk.tile_size(), [&](int64_t first, int64_t last) {
    TileMap<T> map(op, operands, walk);
    const TiledArray results(out, Output, walk, dtype_of<T>(), map_form(walk.columns));
    walk.for_each(first, last, [&](const Tile& tile) {
      map.compute(tile, static_cast<T*>(results.target(tile)), results.row_stride(tile));
      results.finish(tile);
    });
  });
}

}  // namespace

WalkedArrays walked_arrays(const Array& out, std::initializer_list<Operand> operands) {
  WalkedArrays arrays{};
  for (std::size_t i = 0; i < operands.size(); ++i) arrays[i] = operands.begin()[i].array;
  arrays[Output] = &out;
  return arrays;
}

template <class T>
TileMap<T>::TileMap(MapOp op, std::initializer_list<Operand> operands, const TileWalk& walk)
    : op_(op), form_(map_form(walk.columns)) {
  int slot = FirstInput;
  for (const auto& [array, number] : operands) {
    if (array != nullptr) {
      arrays_[slot].emplace(*array, slot, walk, dtype_of<T>(), form_, /*may_broadcast=*/true);
    } else {
      numbers_[slot] = number.template to<T>();
    }
    ++slot;
  }
}

template <class T>
void TileMap<T>::compute(const Tile& tile, T* out, int64_t out_stride) {
  const bool is_one_row = form_ == TileForm::Dense;
  MapTile<T> work{.out = out,
                  .out_stride = out_stride,
                  .rows = is_one_row ? 1 : tile.rows,
                  .columns = is_one_row ? tile.size() : tile.columns};
  for (int slot = FirstInput; slot < max_operands; ++slot) {
    std::optional<TiledArray>& array = arrays_[slot];
    work.inputs[slot] =
        array ? MapInput<T>{static_cast<const T*>(array->read(tile)), array->row_stride(tile), array->broadcasts()}
              : MapInput<T>{.data = numbers_ + slot, .broadcasts = true};
  }
  map_tile(op_, work);
}

template <class T>
MapInput<T> TileMap<T>::values(const Tile& tile, T* buffer) {
  std::optional<TiledArray>& array = arrays_[FirstInput];
  if (op_ == MapOp::Identity && array && !array->broadcasts())
    return {.data = static_cast<const T*>(array->read(tile)), .row_stride = array->row_stride(tile)};
  compute(tile, buffer, tile.columns);
  return {.data = buffer, .row_stride = tile.columns};
}

template class TileMap<float>;
template class TileMap<double>;
template class TileMap<int64_t>;

void CpuBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  with_compute_type(compute, [&]<class T>(T) {
    if (out.numel() == 0 || map_small<T>(op, out, inputs)) return;
    const Operand& first = *inputs.begin();
    if (op != MapOp::Identity || first.array != nullptr) return map_tiles<T>(op, out, inputs);
    // A fill converts its number once.
    const Array element = out.empty_like({});
    Elements{element.data(), element.dtype}.store(0, first.number.to<T>());
    copy(out, element.expand(out.shape));
  });
}

}  // namespace hem::detail::cpu

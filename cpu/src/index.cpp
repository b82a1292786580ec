// Selection along one axis, and its adjoint. Both walk the selected array, beside the indices and the first slice of
// the whole array, which broadcast to it. An index then says how far from that first slice the element is.

#include <algorithm>
#include <cstring>
#include <span>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/tile_walk.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// The whole array is in the output's slot, so that tiles can be grouped by the part of it that they touch.
constexpr Slot Selected = FirstInput;
constexpr Slot Indices = SecondInput;
constexpr Slot Whole = Output;

class Selection {
 public:
  Selection(const Array& selected, const Array& whole, int64_t axis, const Array& indices)
      : walk(plan(selected, whole.slice(axis, 0, 1), axis, indices)),
        indices_(indices.data<int64_t>()),
        length_(whole.shape[axis]),
        stride_(whole.strides[axis]) {}

  // Calls `run(selected_at, whole_at, count)` for elements that are contiguous in both arrays, and `one(selected_at,
  // whole_at)` for the others. It skips indices that are out of range.
  template <class Run, class One>
  void for_each(int64_t first, int64_t last, const Run& run, const One& one) const {
    constexpr int64_t least_run = 8;
    const Offsets steps = walk.columns.strides;
    const bool has_runs = steps[Selected] == 1 && steps[Whole] == 1 && walk.tile_columns >= least_run;
    const int64_t stride = stride_;
    const auto in_range = [length = static_cast<std::uint64_t>(length_)](int64_t index) {
      return static_cast<std::uint64_t>(index) < length;
    };
    walk.for_each(first, last, [&](const Tile& tile) {
      const int64_t columns = tile.columns;
      for (int64_t row = 0; row < tile.rows; ++row) {
        const auto start = [&](Slot slot) { return tile.offsets[slot] + row * walk.rows.strides[slot]; };
        const int64_t* index = indices_ + start(Indices);
        int64_t selected = start(Selected);
        int64_t whole = start(Whole);
        if (has_runs) {
          if (in_range(*index)) run(selected, whole + *index * stride, columns);
          continue;
        }
        for (int64_t column = 0; column < columns; ++column) {
          if (in_range(*index)) one(selected, whole + *index * stride);
          selected += steps[Selected];
          whole += steps[Whole];
          index += steps[Indices];
        }
      }
    });
  }

  TileWalk walk;

 private:
  static TileWalk plan(const Array& selected, const Array& first_slice, int64_t axis, const Array& indices) {
    Shape along_axis = Shape::filled(selected.rank(), 1);
    along_axis[axis] = indices.numel();
    const Array picks = indices.reshaped(along_axis);
    WalkedArrays arrays{&selected, &picks};
    arrays[Whole] = &first_slice;
    return TileWalk::elementwise(joined_axes(selected.shape, selected.layout(), arrays), tile_capacity);
  }

  const int64_t* indices_;
  int64_t length_;
  int64_t stride_;
};

constexpr int64_t gather_cost = 2;

}  // namespace

void CpuBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  for (const int64_t index : std::span(indices.data<int64_t>(), indices.numel())) {
    if (index < 0 || index >= in.shape[axis]) refuse_index(op, index, in.shape[axis]);
  }
  const Selection selection(out, in, axis, indices);
  with_bits_type(in.dtype, [&]<class Bits>(Bits) {
    const auto run = [to = out.data<Bits>(), from = in.data<Bits>()](int64_t selected, int64_t whole, int64_t count) {
      std::memcpy(to + selected, from + whole, count * sizeof(Bits));
    };
    parallel_for(selection.walk.count(), selection.walk.tile_size() * gather_cost, [&](int64_t first, int64_t last) {
      selection.for_each(first, last, run, [run](int64_t selected, int64_t whole) { run(selected, whole, 1); });
    });
  });
}

// Indices may repeat, and two threads must not add to one element. So the threads share out the other axes, and each
// goes through all indices in order.
void CpuBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  Selection selection(in, out, axis, indices);
  const int64_t group_size = selection.walk.group_by_output();
  const int64_t cost = group_size * selection.walk.tile_size() * gather_cost;
  with_real_type(out.dtype, [&]<class T>(T) {
    const auto one = [to = out.data<T>(), from = in.data<T>()](int64_t selected, int64_t whole) {
      to[whole] += from[selected];
    };
    const auto run = [one](int64_t selected, int64_t whole, int64_t count) {
      for (int64_t i = 0; i < count; ++i) one(selected + i, whole + i);
    };
    parallel_for(selection.walk.count() / group_size, cost, [&](int64_t first, int64_t last) {
      selection.for_each(first * group_size, last * group_size, run, one);
    });
  });
}

}  // namespace hem::detail::cpu

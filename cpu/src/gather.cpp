// Selection with an index for each element, and by a mask. Gathering and scattering walk the selected array beside the
// indices and the first slice of the whole array, which broadcasts to them.

#include <algorithm>
#include <numeric>

#include "cpu/src/table.hpp"
#include "cpu/src/tile_walk.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr Slot Selected = FirstInput;
constexpr Slot Indices = SecondInput;
constexpr Slot Whole = Output;

// Calls `visit(selected_at, whole_at)` for each index. If that `writes_whole`, one thread takes all of a line's
// indices, in order.
template <class Visit>
void for_each_index(const Array& selected, const Array& whole, int64_t axis, const Array& indices, bool writes_whole,
                    const char* op, const Visit& visit) {
  const Array first_slice = whole.slice(axis, 0, 1);
  WalkedArrays arrays{&selected, &indices};
  arrays[Whole] = &first_slice;
  const WalkAxes axes = joined_axes(indices.shape, selected.layout(), arrays);
  // Where the columns cross the lines, narrow tiles give the threads something to share, and reach less memory.
  const bool crosses_lines = !axes.empty() && axes.front().strides[Whole] != 0 && axes.front().size > 256;
  TileWalk walk = TileWalk::elementwise(axes, crosses_lines ? 256 : tile_capacity);
  const int64_t group = writes_whole ? walk.group_by_output() : 1;
  const int64_t* all_indices = indices.data<int64_t>();
  parallel_for(walk.count() / group, 2 * group * walk.tile_size(), [&](int64_t first, int64_t last) {
    walk.for_each(first * group, last * group, [&](const Tile& tile) {
      // Copies, which the compiler can keep in registers whatever `visit` writes.
      const Visit own_visit = visit;
      const Offsets steps = walk.columns.strides;
      const int64_t length = whole.shape[axis], stride = whole.strides[axis], columns = tile.columns;
      for (int64_t row = 0; row < tile.rows; ++row) {
        const auto start = [&](Slot slot) { return tile.offsets[slot] + row * walk.rows.strides[slot]; };
        const int64_t* line = all_indices + start(Indices);
        const int64_t selected_at = start(Selected), whole_at = start(Whole);
        for (int64_t column = 0; column < columns; ++column) {
          const int64_t index = line[column * steps[Indices]];
          if (index < 0 || index >= length) refuse_index(op, index, length);
          own_visit(selected_at + column * steps[Selected], whole_at + column * steps[Whole] + index * stride);
        }
      }
    });
  });
}

}  // namespace

void CpuBackend::gather(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  with_bits_type(in.dtype, [&]<class Bits>(Bits) {
    for_each_index(out, in, axis, indices, /*writes_whole=*/false, op,
                   [to = out.data<Bits>(), from = in.data<Bits>()](int64_t selected, int64_t whole) {
                     to[selected] = from[whole];
                   });
  });
}

void CpuBackend::scatter(const Array& out, const Array& in, int64_t axis, const Array& indices, bool adds,
                         const char* op) {
  const auto merge_with = [&]<class T>(T, auto merge) {
    for_each_index(in, out, axis, indices, /*writes_whole=*/true, op,
                   [merge, to = out.data<T>(), from = in.data<T>()](int64_t selected, int64_t whole) {
                     to[whole] = merge(to[whole], from[selected]);
                   });
  };
  if (!adds)
    return with_bits_type(in.dtype,
                          [&]<class Bits>(Bits bits) { merge_with(bits, [](Bits, Bits last) { return last; }); });
  with_compute_type(in.dtype,
                    [&]<class T>(T zero) { merge_with(zero, [](T a, T b) { return T(wrapping(a) + wrapping(b)); }); });
}

void CpuBackend::refuse_unless(const Array& holds, const char* message) {
  if (!*holds.data<bool>()) refuse_index(message, 0, 0);
}

void CpuBackend::nonzero(const Array& out, const Array& mask) {
  constexpr int64_t block = 4096;
  const int64_t count = mask.numel();
  const auto* flags = mask.data<std::uint8_t>();
  const auto end_of = [count](int64_t number) { return std::min((number + 1) * block, count); };
  Table<int64_t> found_before(ceil_div(count, block));
  parallel_for(std::ssize(found_before), block / 8, [&](int64_t first, int64_t last) {
    for (; first < last; ++first)
      found_before[first] = std::accumulate(flags + first * block, flags + end_of(first), 0);
  });
  std::exclusive_scan(found_before.begin(), found_before.end(), found_before.begin(), int64_t{0});

  int64_t* const coordinates = out.data<int64_t>();
  const int64_t rank = mask.rank();
  parallel_for(std::ssize(found_before), block * rank, [&](int64_t first, int64_t last) {
    int64_t places[block + 1];
    for (; first < last; ++first) {
      // Every place is written and only some are kept, since a branch would often be guessed wrongly.
      int64_t found = 0;
      for (int64_t place = first * block, end = end_of(first); place < end; found += flags[place++])
        places[found] = place;
      int64_t* row = coordinates + found_before[first] * rank;
      for (int64_t i = 0; i < found; ++i, row += rank) {
        for (int64_t axis = rank - 1; axis > 0; --axis) row[axis] = unravel(places[i], mask.shape[axis]);
        row[0] = places[i];
      }
    }
  });
}

}  // namespace hem::detail::cpu

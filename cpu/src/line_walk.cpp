// Cuts arrays into tiles of whole lines. A contiguous line is read in place, along the vectors. Otherwise each lane
// takes a line, and the tiles are staged: that transposes short lines, and keeps far-apart rows from sharing a cache
// set.

#include "cpu/src/line_walk.hpp"

#include <algorithm>

namespace hem::detail::cpu {

template <class T>
void for_each_line_tile(const LineArrays& arrays, int64_t axis, FunctionRef<const LineTile<T>&, PerLine> body) {
  constexpr int64_t capacity = 2 * tile_capacity;
  constexpr int64_t least_along = 28;
  constexpr int64_t least_across = 6;
  constexpr int64_t exp_cost = 4;
  const Array& in = *arrays.in;
  WalkedArrays walked{&in, arrays.grad};
  walked[Output] = arrays.out;
  walked[Extra] = arrays.per_line;
  Shape others = in.shape;
  others[axis] = 1;
  WalkAxes axes = joined_axes(others, in.layout(), walked);
  const WalkAxis line = walk_axis(in.shape, axis, walked);
  const auto fastest_long =
      std::ranges::find_if(axes, [](const WalkAxis& other) { return other.size >= least_across; });
  const bool has_neighbours = fastest_long != axes.end();
  const bool is_fastest = !has_neighbours || fastest_long != axes.begin() || line.strides[FirstInput] == 1;
  const bool along = !has_neighbours || (is_fastest && line.size >= least_along);
  const WalkAxis lines = take_axis(axes, has_neighbours ? fastest_long : axes.begin());
  const int64_t fitting = std::min(capacity / line.size, most_tile_lines);
  const TileWalk walk =
      along ? TileWalk(lines, std::max<int64_t>(fitting, 1), line, line.size, std::move(axes))
            : TileWalk(line, line.size, lines, std::max(fitting / max_lanes, int64_t{1}) * max_lanes, std::move(axes));

  parallel_for(walk.count(), walk.tile_size() * exp_cost, [&](int64_t first, int64_t last) {
    const TileForm form = along ? TileForm::Dense : TileForm::Copied;
    TiledArray input(in, FirstInput, walk, in.dtype, form);
    std::optional<TiledArray> grad, out;
    if (arrays.grad != nullptr) grad.emplace(*arrays.grad, SecondInput, walk, in.dtype, form);
    if (arrays.out != nullptr) out.emplace(*arrays.out, Output, walk, in.dtype, form);
    walk.for_each(first, last, [&](const Tile& tile) {
      body({.out = out ? static_cast<T*>(out->target(tile)) : nullptr,
            .in = static_cast<const T*>(input.read(tile)),
            .grad = grad ? static_cast<const T*>(grad->read(tile)) : nullptr,
            .lines = along ? tile.rows : tile.columns,
            .length = line.size,
            .along = along},
           {.first = tile.offsets[Extra], .stride = lines.strides[Extra]});
      if (out) out->finish(tile);
    });
  });
}

template void for_each_line_tile(const LineArrays&, int64_t, FunctionRef<const LineTile<float>&, PerLine>);
template void for_each_line_tile(const LineArrays&, int64_t, FunctionRef<const LineTile<double>&, PerLine>);

}  // namespace hem::detail::cpu

#pragma once

// Walks several arrays of one shape together, whatever their strides. Neighbouring axes that one stride describes in
// every array are joined, so that the loops are as long as they can be. Two of the axes, the rows and the columns, are
// cut into tiles that fit the first-level cache, and a kernel sees one tile at a time. Copies, elementwise ops,
// reductions and softmax differ in which two axes they choose.

#include <algorithm>
#include <array>
#include <vector>

#include "framework/src/array.hpp"
#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/recycler.hpp"

namespace hem::detail::cpu {

// A walk keeps an offset for each of these. The inputs come first. `Extra` is for an op's own use, and the last two
// count a tile's first row and column.
enum Slot : std::uint8_t { FirstInput, SecondInput, Output = max_operands, Extra, FirstRow, FirstColumn, SlotCount };

using Offsets = std::array<int64_t, SlotCount>;
// The array in each slot, or nullptr. Each broadcasts to the walk's shape.
using WalkedArrays = std::array<const Array*, FirstRow>;

struct WalkAxis {
  int64_t size = 1;
  Offsets strides{};
};

WalkAxis walk_axis(const Shape& shape, int64_t axis, const WalkedArrays& arrays);

// Fastest first.
using WalkAxes = std::vector<WalkAxis, Recycler<WalkAxis>>;

// The axes that `layout` lists, joined, and without those of size 1.
WalkAxes joined_axes(const Shape& shape, const Shape& layout, const WalkedArrays& arrays);
// Removes an axis and returns it. For `axes.end()` it returns one of size 1.
WalkAxis take_axis(WalkAxes& axes, WalkAxes::iterator axis);

// The elements of a tile that passes through a buffer, and the fewest for which a tile is worth its overhead.
inline constexpr int64_t tile_capacity = 2048;
inline constexpr int64_t least_tile_size = 64;

// The elements of a tile that needs no buffer. A small array must still have several, for the threads to share.
inline int64_t in_place_capacity(int64_t elements) {
  return std::clamp(elements / 16, tile_capacity, 8 * tile_capacity);
}

struct Tile {
  int64_t size() const { return rows * columns; }

  Offsets offsets{};
  int64_t rows = 0;
  int64_t columns = 0;
};

class TileWalk {
 public:
  // A tile has at most `most_rows` by `most_columns` elements. The walk steps along the columns first, then along the
  // rows, and then along the `others`.
  TileWalk(const WalkAxis& rows, int64_t most_rows, const WalkAxis& columns, int64_t most_columns, WalkAxes others);

  // For an op that is the same for each element. The columns are the first of `axes`.
  static TileWalk elementwise(WalkAxes axes, int64_t capacity);

  // Makes all tiles that share their place in the output follow one another, and returns how many those are.
  int64_t group_by_output();

  int64_t count() const;
  int64_t tile_size() const { return tile_rows * tile_columns; }

  // Calls `body(tile)` for the tiles from `first` up to `last`.
  template <class Body>
  void for_each(int64_t first, int64_t last, const Body& body) const {
    int64_t places[max_rank + 2];
    Tile tile{.offsets = seek(first, places)};
    for (int64_t index = first; index < last; ++index, advance(tile.offsets, places)) {
      tile.rows = lesser(tile_rows, rows.size - tile.offsets[FirstRow]);
      tile.columns = lesser(tile_columns, columns.size - tile.offsets[FirstColumn]);
      body(tile);
    }
  }

  WalkAxis rows;
  WalkAxis columns;
  int64_t tile_rows;
  int64_t tile_columns;

 private:
  Offsets seek(int64_t index, int64_t* places) const;
  void advance(Offsets& offsets, int64_t* places) const;

  WalkAxes steps_;  // from tile to tile
};

}  // namespace hem::detail::cpu

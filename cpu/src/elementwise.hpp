#pragma once

#include "cpu/src/tiled_array.hpp"

namespace hem::detail::cpu {

// The operands in the first slots, and `out` in its own.
WalkedArrays walked_arrays(const Array& out, std::initializer_list<Operand> operands);

// Short rows are made dense, so that the whole tile is one long row to the kernel.
inline TileForm map_form(const WalkAxis& columns) {
  return columns.size < 2 * max_lanes ? TileForm::Dense : TileForm::Rows;
}

// Computes an elementwise op on the tiles of a walk, in the type T. Each task needs one of its own.
template <class T>
class TileMap {
 public:
  TileMap(MapOp op, std::initializer_list<Operand> operands, const TileWalk& walk);

  // `out` must have the form that `map_form` gives.
  void compute(const Tile& tile, T* out, int64_t out_stride);
  // The op's values as contiguous rows: in `buffer`, or in the operand itself if the op changes nothing.
  MapInput<T> values(const Tile& tile, T* buffer);

 private:
  MapOp op_;
  TileForm form_;
  std::optional<TiledArray> arrays_[max_operands];
  T numbers_[max_operands] = {};
};

}  // namespace hem::detail::cpu

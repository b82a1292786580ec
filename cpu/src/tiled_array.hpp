#pragma once

#include <optional>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"
#include "cpu/src/tile_walk.hpp"

namespace hem::detail::cpu {

// What a kernel can take as a tile.
enum class TileForm : std::uint8_t {
  Rows,    // contiguous rows, at any distance
  Dense,   // rows with nothing between them
  Copied,  // dense, and never the array's own memory
};

// Shows a kernel the tiles of one array of a walk, in the dtype and the form that it takes. If the array is not like
// that already, its tiles are staged: they pass through a buffer. Each task needs a TiledArray of its own.
class TiledArray {
 public:
  // With `may_broadcast`, the kernel also takes one value in place of a row, or of a Dense tile.
  TiledArray(const Array& array, int slot, const TileWalk& walk, DType dtype, TileForm form,
             bool may_broadcast = false);

  bool broadcasts() const { return broadcasts_; }
  int64_t row_stride(const Tile& tile) const { return is_staged_ ? tile.columns : row_stride_; }

  const void* read(const Tile& tile);
  // A kernel writes to `target`, and `finish` then completes the write.
  void* target(const Tile& tile) const { return is_staged_ ? staged_ : address(tile); }
  void finish(const Tile& tile) const;

 private:
  std::byte* address(const Tile& tile) const { return data_ + tile.offsets[slot_] * element_size(stored_); }
  bool is_dense(const Tile& tile) const {
    return column_stride_ == 1 && (tile.rows == 1 || row_stride_ == tile.columns);
  }
  // The second half of the buffer, for a tile that needs both a copy and a conversion.
  std::byte* unconverted() const { return staged_ + half_; }

  std::byte* data_;
  int slot_;
  DType stored_;
  DType dtype_;
  int64_t row_stride_;
  int64_t column_stride_;
  bool broadcasts_ = false;
  bool is_staged_ = false;
  int64_t half_;
  std::optional<Scratch<std::byte>> buffer_;
  std::byte* staged_ = nullptr;  // the start of the buffer
  Tile buffered_;                // a broadcast array shows the same tile again and again, and is copied only once
};

}  // namespace hem::detail::cpu

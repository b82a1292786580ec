#include "cpu/src/tiled_array.hpp"

#include "cpu/src/copy.hpp"

namespace hem::detail::cpu {

TiledArray::TiledArray(const Array& array, int slot, const TileWalk& walk, DType dtype, TileForm form,
                       bool may_broadcast)
    : data_(array.data()),
      slot_(slot),
      stored_(array.dtype),
      dtype_(dtype),
      row_stride_(walk.rows.strides[slot]),
      column_stride_(walk.columns.size == 1 ? 1 : walk.columns.strides[slot]),
      half_(round_up(walk.tile_size(), max_lanes) * int64_t{sizeof(double)}) {
  const bool usable = stored_ == dtype_ && form != TileForm::Copied;
  const bool rows_suffice = form == TileForm::Rows || walk.tile_rows == 1;
  const bool rows_touch = walk.tile_columns == walk.columns.size && row_stride_ == walk.columns.size;
  broadcasts_ = usable && may_broadcast && column_stride_ == 0 && (rows_suffice || row_stride_ == 0);
  is_staged_ = !broadcasts_ && !(usable && column_stride_ == 1 && (rows_suffice || rows_touch));
  if (is_staged_) staged_ = buffer_.emplace(stored_ == dtype_ ? half_ : 2 * half_).data();
}

const void* TiledArray::read(const Tile& tile) {
  std::byte* from = address(tile);
  if (!is_staged_) return from;
  if (tile.offsets[slot_] == buffered_.offsets[slot_] && tile.rows == buffered_.rows &&
      tile.columns == buffered_.columns)
    return staged_;
  buffered_ = tile;
  if (stored_ == dtype_ || !is_dense(tile)) {
    std::byte* copied = stored_ == dtype_ ? staged_ : unconverted();
    copy_matrix({copied, tile.columns, 1}, {from, row_stride_, column_stride_}, tile.rows, tile.columns, stored_);
    from = copied;
  }
  if (stored_ != dtype_) convert_elements(staged_, dtype_, from, stored_, tile.size());
  return staged_;
}

void TiledArray::finish(const Tile& tile) const {
  if (!is_staged_) return;
  std::byte* from = staged_;
  if (stored_ != dtype_) {
    if (is_dense(tile)) return convert_elements(address(tile), stored_, from, dtype_, tile.size());
    convert_elements(unconverted(), stored_, from, dtype_, tile.size());
    from = unconverted();
  }
  copy_matrix({address(tile), row_stride_, column_stride_}, {from, tile.columns, 1}, tile.rows, tile.columns, stored_);
}

}  // namespace hem::detail::cpu

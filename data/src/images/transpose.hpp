#pragma once

// Swaps the rows and columns of a plane of pixels.

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace hem::detail {

// Sixteen rows of sixteen bytes, in the compiler's own vectors. Interleaving the upper rows with the lower ones rotates
// the eight bits of each byte's (row, column) by one, so four such rounds swap the two.
inline void transpose_tile(std::uint8_t* to, std::int64_t to_stride, const std::uint8_t* from,
                           std::int64_t from_stride) {
  using Row [[gnu::vector_size(16)]] = std::uint8_t;
  Row rows[2][16];
  for (int row = 0; row < 16; ++row) std::memcpy(&rows[0][row], from + row * from_stride, sizeof(Row));
  for (int round = 0; round < 4; ++round) {
    for (std::int64_t row = 0; row < 8; ++row) {
      const Row a = rows[round % 2][row], b = rows[round % 2][row + 8];
      Row* const pair = rows[1 - round % 2] + 2 * row;
      pair[0] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      pair[1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
  for (int row = 0; row < 16; ++row) std::memcpy(to + row * to_stride, &rows[0][row], sizeof(Row));
}

// `from` is (rows, columns) and `to` is (columns, rows). The strides lead from one of their rows to the next.
template <class T>
void transpose_plane(T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride, std::int64_t rows,
                     std::int64_t columns) {
  constexpr std::int64_t side = 16;
  if constexpr (sizeof(T) == 1) {
    if (rows >= side && columns >= side) {
      // The last tile along each axis overlaps the one before.
      for (std::int64_t next_row = 0; next_row < rows; next_row += side) {
        for (std::int64_t next_column = 0; next_column < columns; next_column += side) {
          const std::int64_t row = std::min(next_row, rows - side), column = std::min(next_column, columns - side);
          transpose_tile(to + column * to_stride + row, to_stride, from + row * from_stride + column, from_stride);
        }
      }
      return;
    }
  }
  for (std::int64_t first = 0; first < columns; first += side) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = first; column < std::min(first + side, columns); ++column)
        to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace hem::detail

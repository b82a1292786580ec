#pragma once

// Transposes a (rows, columns) matrix in squares of one vector's width. A square is loaded into registers and
// transposed there in log2(lanes) rounds of shuffles. A matrix narrower than a vector takes partial squares, and a very
// narrow one is copied element by element.

#include <utility>

#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/portable.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Cuts two vectors into blocks of `BlockSize` lanes, and swaps the odd blocks of `upper` with the even ones of `lower`.
// It uses the compiler's own shuffles, which work for every width. xsimd 8.1 has no transpose.
template <int BlockSize, class T>
[[gnu::always_inline]] inline void swap_blocks(Vector<T>& upper, Vector<T>& lower) {
  using Lanes [[gnu::vector_size(sizeof(Vector<T>))]] = T;
  constexpr int size = lanes<T>;
  const auto a = __builtin_bit_cast(Lanes, upper);
  const auto b = __builtin_bit_cast(Lanes, lower);
  [&]<int... Lane>(std::integer_sequence<int, Lane...>) __attribute__((always_inline)) {
    upper = __builtin_bit_cast(
        Vector<T>, __builtin_shufflevector(a, b, ((Lane & BlockSize) != 0 ? size + Lane - BlockSize : Lane)...));
    lower = __builtin_bit_cast(
        Vector<T>, __builtin_shufflevector(a, b, ((Lane & BlockSize) != 0 ? size + Lane : Lane + BlockSize)...));
  }(std::make_integer_sequence<int, size>());
}

// Transposes a square by swapping its off-diagonal blocks of side `BlockSize`, then those of half that side, down to 1.
template <int BlockSize, class T>
[[gnu::always_inline]] inline void transpose_blocks(Vector<T>* rows) {
#pragma GCC unroll 16
  for (int row = 0; row < lanes<T>; ++row) {
    if ((row & BlockSize) == 0) swap_blocks<BlockSize>(rows[row], rows[row + BlockSize]);
  }
  if constexpr (BlockSize > 1) transpose_blocks<BlockSize / 2>(rows);
}

template <class T, class Load, class Store>
[[gnu::always_inline]] inline void transpose_square(const Load& load, const Store& store) {
  constexpr int size = lanes<T>;
  Vector<T> rows[size];
#pragma GCC unroll 16
  for (int row = 0; row < size; ++row) rows[row] = load(row);
  transpose_blocks<size / 2>(rows);
#pragma GCC unroll 16
  for (int row = 0; row < size; ++row) store(row, rows[row]);
}

// Where a square reaches past the last row, it loads that row again.
template <class T>
[[gnu::noinline]] void transpose_narrow(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows,
                                        int64_t columns) {
  for (int64_t row = 0; row < rows; row += lanes<T>) {
    for (int64_t column = 0; column < columns; column += lanes<T>) {
      const Clipped<T> across{columns - column};
      const Clipped<T> down{rows - row};
      transpose_square<T>([&](int i) { return across.load(in + lesser(row + i, rows - 1) * in_stride + column); },
                          [&](int i, Vector<T> value) {
                            if (i < across.count) down.store(out + (column + i) * out_stride + row, value);
                          });
    }
  }
}

template <class T>
void transpose(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows, int64_t columns) {
  constexpr Whole<T> whole;
  if (rows < lanes<T> || columns < lanes<T>) {
    if (lesser(rows, columns) >= least_transposed_side)
      return transpose_narrow(out, out_stride, in, in_stride, rows, columns);
    const bool tall = rows > columns;
    for (int64_t outer = 0; outer < (tall ? columns : rows); ++outer) {
      for (int64_t row = 0; tall && row < rows; ++row) out[outer * out_stride + row] = in[row * in_stride + outer];
      for (int64_t column = 0; !tall && column < columns; ++column)
        out[column * out_stride + outer] = in[outer * in_stride + column];
    }
    return;
  }
  // Taking the input's rows in bands makes the stores fill whole cache lines of the output. The last square of each
  // axis moves back to overlap the one before it, so no square is partial.
  constexpr int64_t band = 32;
  for (int64_t first = 0; first < rows; first += band) {
    for (int64_t left = 0; left < columns; left += lanes<T>) {
      const int64_t column = lesser(left, columns - lanes<T>);
      for (int64_t top = first; top < lesser(first + band, rows); top += lanes<T>) {
        const int64_t row = lesser(top, rows - lanes<T>);
        transpose_square<T>([&](int i) { return whole.load(in + (row + i) * in_stride + column); },
                            [&](int i, Vector<T> value) { whole.store(out + (column + i) * out_stride + row, value); });
      }
    }
  }
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Transposes a (rows, columns) matrix in squares of one vector's width. A square is loaded into registers and
// transposed there in log2(lanes) rounds of shuffles. A matrix narrower than a vector on either axis is copied element
// by element.

#include <utility>

#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/portable.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// The compiler's own vector, whose shuffles work for every width. xsimd 8.1 has no transpose.
template <class T>
struct CompilerVector {
  using Type [[gnu::vector_size(sizeof(Vector<T>))]] = T;
  Type lanes;
};

// Transposes a square by swapping its off-diagonal blocks of side `BlockSize`, then those of half that side, down to 1.
template <int BlockSize, class T, int... Lane>
[[gnu::always_inline]] inline void swap_blocks(CompilerVector<T>* rows, std::integer_sequence<int, Lane...> all_lanes) {
  constexpr int size = sizeof...(Lane);
#pragma GCC unroll 16
  for (int row = 0; row < size; ++row) {
    if ((row & BlockSize) != 0) continue;
    const auto upper = rows[row].lanes;
    const auto lower = rows[row + BlockSize].lanes;
    rows[row].lanes =
        __builtin_shufflevector(upper, lower, ((Lane & BlockSize) != 0 ? size + Lane - BlockSize : Lane)...);
    rows[row + BlockSize].lanes =
        __builtin_shufflevector(upper, lower, ((Lane & BlockSize) != 0 ? size + Lane : Lane + BlockSize)...);
  }
  if constexpr (BlockSize > 1) swap_blocks<BlockSize / 2>(rows, all_lanes);
}

template <class T, class Load, class Store>
[[gnu::always_inline]] inline void transpose_square(const Load& load, const Store& store) {
  constexpr int size = lanes<T>;
  CompilerVector<T> rows[size];
#pragma GCC unroll 16
  for (int row = 0; row < size; ++row) rows[row] = __builtin_bit_cast(CompilerVector<T>, load(row));
  swap_blocks<size / 2>(rows, std::make_integer_sequence<int, size>());
#pragma GCC unroll 16
  for (int row = 0; row < size; ++row) store(row, __builtin_bit_cast(Vector<T>, rows[row]));
}

template <class T>
void transpose(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows, int64_t columns) {
  constexpr Whole<T> whole;
  if (rows < lanes<T> || columns < lanes<T>) {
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

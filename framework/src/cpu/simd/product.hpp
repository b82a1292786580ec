#pragma once

#include "framework/src/cpu/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// The register tile: this many rows by two vectors of columns.
inline constexpr int tile_rows = vector_registers == 32 ? 8 : 6;

template <class T>
inline constexpr int64_t panel_width = 2 * lanes<T>;

template <class T, class Access>
[[gnu::always_inline]] inline void finish_sum(const Product<T>& product, int64_t target, int64_t column, Vector<T> sum,
                                              Access access) {
  T* out = product.out + target + column;
  if (product.accumulate) {
    sum += access.load(out);
  } else if (product.bias != nullptr) {
    sum += access.load(product.bias + column);
  }
  access.store(out, sum);
}

template <class T, int Vectors>
void multiply_tile(const Product<T>& product, int64_t first_row, int64_t column, const T* panel) {
  const Rows& rows = product.rows;
  const int64_t row_count = lesser<int64_t>(tile_rows, rows.count - first_row);
  const T* left[tile_rows];
  Vector<T> sums[tile_rows][Vectors];
#pragma GCC unroll 8
  for (int row = 0; row < tile_rows; ++row) {
    // A short tile repeats its first row, and drops the repeats at the end.
    left[row] = product.left + rows.sources[first_row + (row < row_count ? row : 0)];
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) sums[row][v] = Vector<T>(0);
  }

  const int64_t step = product.step;
  const int64_t run_size = product.run * panel_width<T>;
  for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
    const T* right = panel + tap->index * run_size;
    const T* const end = right + run_size;
    int64_t at = tap->offset;
    do {
      Vector<T> factors[Vectors];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) factors[v] = Vector<T>::load_unaligned(right + v * lanes<T>);
#pragma GCC unroll 8
      for (int row = 0; row < tile_rows; ++row) {
        const Vector<T> value(left[row][at]);
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) sums[row][v] = xsimd::fma(value, factors[v], sums[row][v]);
      }
      at += step;
      right += panel_width<T>;
    } while (right != end);
  }

  // A local copy tells the compiler that the stores cannot change these fields.
  const Product<T> finish = product;
  const int64_t last_column = column + (Vectors - 1) * lanes<T>;
  const int64_t last_count = finish.columns - last_column;
#pragma GCC unroll 8
  for (int row = 0; row < tile_rows; ++row) {
    if (row >= row_count) break;
    const int64_t target = finish.rows.targets[first_row + row];
    if constexpr (Vectors == 2) finish_sum(finish, target, column, sums[row][0], Whole<T>{});
    if (last_count >= lanes<T>) {
      finish_sum(finish, target, last_column, sums[row][Vectors - 1], Whole<T>{});
    } else {
      finish_sum(finish, target, last_column, sums[row][Vectors - 1], Partial<T>{last_count});
    }
  }
}

template <class T>
void multiply(const Product<T>& product) {
  const T* panel = product.right;
  for (int64_t column = 0; column < product.columns; column += panel_width<T>, panel += product.panel_size) {
    const auto tile = product.columns - column > lanes<T> ? multiply_tile<T, 2> : multiply_tile<T, 1>;
    for (int64_t row = 0; row < product.rows.count; row += tile_rows) tile(product, row, column, panel);
  }
}

template <class T>
void pack(T* panels, int64_t panel_size, const T* in, int64_t rows, int64_t row_stride, int64_t columns,
          int64_t column_stride) {
  constexpr Whole<T> whole;
  const int64_t vector_columns = column_stride == 1 ? columns / panel_width<T> * panel_width<T> : 0;
  for (int64_t row = 0; row < rows && vector_columns > 0; ++row) {
    T* to = panels + row * panel_width<T>;
    for (int64_t column = 0; column < vector_columns; column += panel_width<T>, to += panel_size) {
      whole.store(to, whole.load(in + row * row_stride + column));
      whole.store(to + lanes<T>, whole.load(in + row * row_stride + column + lanes<T>));
    }
  }
  for (int64_t column = vector_columns; column < columns; column += panel_width<T>) {
    const int64_t count = lesser(panel_width<T>, columns - column);
    T* to = panels + column / panel_width<T> * panel_size;
    for (int64_t row = 0; row < rows; ++row, to += panel_width<T>) {
      const T* from = in + row * row_stride + column * column_stride;
      whole.store(to, Vector<T>(0));
      whole.store(to + lanes<T>, Vector<T>(0));
      for (int64_t lane = 0; lane < count; ++lane) to[lane] = from[lane * column_stride];
    }
  }
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

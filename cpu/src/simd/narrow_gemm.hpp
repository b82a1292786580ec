#pragma once

// Products with too few columns to fill a vector. Here the vectors run along the left operand instead.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Calls `tile<Height, Width>(column)` over the columns, with eight to twelve sums in a tile.
template <class Tile>
[[gnu::always_inline]] inline void for_each_narrow_tile(int64_t columns, const Tile& tile) {
  int64_t column = 0;
  for (; columns - column >= 3 && columns - column != 4; column += 3) tile.template operator()<4, 3>(column);
  for (; columns - column >= 2; column += 2) tile.template operator()<4, 2>(column);
  if (column < columns) tile.template operator()<8, 1>(column);
}

template <class T, int Height, int Width>
[[gnu::noinline]] void dot_columns(const Product<T>& given, int64_t column, int64_t column_step) {
  const Product<T> product = given;
  const Rows& rows = product.rows;
  for (int64_t first = 0; first < rows.count; first += Height) {
    const T* left[Height];
    Vector<T> sums[Height][Width];
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      left[row] = product.left + rows.sources[lesser(first + row, rows.count - 1)];
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) sums[row][c] = Vector<T>(0);
    }
    for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
      const T* right = product.right + column * product.panel_size + tap->index * product.run;
      for_each_vector<T>(product.run, [&](int64_t at, auto access) __attribute__((always_inline)) {
        Vector<T> factors[Width];
#pragma GCC unroll 3
        for (int c = 0; c < Width; ++c) factors[c] = access.load(right + c * product.panel_size + at);
#pragma GCC unroll 8
        for (int row = 0; row < Height; ++row) {
          const Vector<T> value = Width > 1 ? in_register(access.load(left[row] + tap->offset + at))
                                            : access.load(left[row] + tap->offset + at);
#pragma GCC unroll 3
          for (int c = 0; c < Width; ++c) sums[row][c] = xsimd::fma(value, factors[c], sums[row][c]);
        }
      });
    }
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      if (first + row >= rows.count) break;
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) {
        product.out[rows.targets[first + row] + (column + c) * column_step] =
            sum_of_lanes(sums[row][c]) + (product.bias != nullptr ? product.bias[column + c] : T(0));
      }
    }
  }
}

template <class T>
void dots(const Product<T>& product, int64_t column_step) {
  for_each_narrow_tile(product.columns, [&]<int Height, int Width>(int64_t column) {
    dot_columns<T, Height, Width>(product, column, column_step);
  });
}

template <class T, int Height, int Width>
[[gnu::noinline]] void weigh_columns(T* out, const T* in, const T* grad, const Rows& given) {
  const Rows rows = given;
  constexpr Whole<T> whole;
  for (int64_t first = 0; first < rows.tap_count; first += Height) {
    const T* left[Height];
    Vector<T> sums[Height][Width];
#pragma GCC unroll 8
    for (int tap = 0; tap < Height; ++tap) {
      left[tap] = in + rows.taps[lesser(first + tap, rows.tap_count - 1)].offset;
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) sums[tap][c] = Vector<T>(0);
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      Vector<T> factors[Width];
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) factors[c] = Vector<T>(grad[rows.targets[row] + c]);
#pragma GCC unroll 8
      for (int tap = 0; tap < Height; ++tap) {
        const Vector<T> value = in_register(whole.load(left[tap] + rows.sources[row]));
#pragma GCC unroll 3
        for (int c = 0; c < Width; ++c) sums[tap][c] = xsimd::fma(value, factors[c], sums[tap][c]);
      }
    }
#pragma GCC unroll 8
    for (int tap = 0; tap < Height; ++tap) {
      if (first + tap >= rows.tap_count) break;
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) {
        T* sum = out + (c * rows.tap_count + first + tap) * lanes<T>;
        whole.store(sum, whole.load(sum) + sums[tap][c]);
      }
    }
  }
}

template <class T>
void weigh(T* sums, const T* in, const T* grad, const Rows& rows, int64_t columns) {
  for_each_narrow_tile(columns, [&]<int Height, int Width>(int64_t column) {
    weigh_columns<T, Height, Width>(sums + column * rows.tap_count * lanes<T>, in, grad + column, rows);
  });
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

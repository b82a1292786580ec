#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/transpose.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// The register tile: this many rows by two vectors of columns.
inline constexpr int tile_rows = vector_registers == 32 ? 8 : 6;
// For the rows that are left over.
inline constexpr int short_tile_rows = 4;
template <class T>
inline constexpr int64_t panel_width = 2 * lanes<T>;

// Rows `first` to `last` of one panel. `tail` reads and writes its last vector.
template <class T, int Height, int Vectors, class Tail>
[[gnu::noinline]] void multiply_rows(const Product<T>& given, int64_t first, int64_t last, int64_t column,
                                     const T* panel, Tail tail) {
  // A local copy tells the compiler that the stores cannot change these fields.
  const Product<T> product = given;
  const Rows& rows = product.rows;
  const int64_t right_step = product.right_step != 0 ? product.right_step : panel_width<T>;
  const int64_t run_size = product.run * right_step;
  for (; first < last; first += Height) {
    const T* left[Height];
    Vector<T> sums[Height][Vectors];
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      // Past the end, the last row is repeated and then dropped.
      left[row] = product.left + rows.sources[lesser(first + row, last - 1)];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) sums[row][v] = Vector<T>(0);
    }

    for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
      int64_t at = tap->offset;
      const T* right = panel + tap->index * run_size;
      const T* const end = right + run_size;
      do {
        Vector<T> factors[Vectors];
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) factors[v] = Vector<T>::load_unaligned(right + v * lanes<T>);
#pragma GCC unroll 8
        for (int row = 0; row < Height; ++row) {
          const Vector<T> value(left[row][at]);
#pragma GCC unroll 2
          for (int v = 0; v < Vectors; ++v) sums[row][v] = xsimd::fma(value, factors[v], sums[row][v]);
        }
        at += product.step;
        right += right_step;
      } while (right != end);
    }

    const auto finish = [&](const auto& term) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int row = 0; row < Height; ++row) {
        if (first + row >= last) break;
        T* out = product.out + rows.targets[first + row] + column;
        if constexpr (Vectors == 2) Whole<T>{}.store(out, term(sums[row][0], out, 0, Whole<T>{}));
        constexpr int64_t at = (Vectors - 1) * lanes<T>;
        tail.store(out + at, term(sums[row][Vectors - 1], out, at, tail));
      }
    };
    if (product.accumulate) {
      finish([](Vector<T> sum, const T* out, int64_t at, auto access) { return sum + access.load(out + at); });
    } else if (product.bias != nullptr) {
      finish([&](Vector<T> sum, const T*, int64_t at, auto access) {
        return sum + access.load(product.bias + column + at);
      });
    } else {
      finish([](Vector<T> sum, const T*, int64_t, auto) { return sum; });
    }
  }
}

template <class T, int Vectors, class Tail>
void multiply_panel(const Product<T>& product, int64_t column, const T* panel, Tail tail) {
  // Eight sums in flight hide the latency of a multiply-add.
  constexpr int height = Vectors == 1 ? 8 : tile_rows;
  const int64_t count = product.rows.count;
  int64_t spare = count % height;
  if (spare > 0 && spare + height <= int64_t{2} * short_tile_rows && count > height) {
    spare += height;
  } else if (spare > short_tile_rows) {
    spare = 0;
  }
  if (spare < count) multiply_rows<T, height, Vectors>(product, 0, count - spare, column, panel, tail);
  if (spare > 0) multiply_rows<T, short_tile_rows, Vectors>(product, count - spare, count, column, panel, tail);
}

template <class T>
void multiply(const Product<T>& product) {
  const T* panel = product.right;
  for (int64_t column = 0; column < product.columns; column += panel_width<T>, panel += product.panel_size) {
    const int64_t width = product.columns - column;
    if (width >= panel_width<T>) {
      multiply_panel<T, 2>(product, column, panel, Whole<T>{});
    } else if (width > lanes<T>) {
      multiply_panel<T, 2>(product, column, panel, Partial<T>{width - lanes<T>});
    } else if (width == lanes<T>) {
      multiply_panel<T, 1>(product, column, panel, Whole<T>{});
    } else {
      multiply_panel<T, 1>(product, column, panel, Partial<T>{width});
    }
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
    const T* from = in + column * column_stride;
    if (column_stride == 1) {
      const Partial<T> low{lesser(count, lanes<T>)};
      const Partial<T> high{count - low.count};
      for (int64_t row = 0; row < rows; ++row, to += panel_width<T>) {
        whole.store(to, low.load(from + row * row_stride));
        whole.store(to + lanes<T>, high.count > 0 ? high.load(from + row * row_stride + lanes<T>) : Vector<T>(0));
      }
      continue;
    }
    for (int64_t at = 0; count < panel_width<T> && at < rows * panel_width<T>; at += lanes<T>)
      whole.store(to + at, Vector<T>(0));
    if (row_stride == 1) {
      transpose(to, panel_width<T>, from, column_stride, count, rows);
      continue;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t lane = 0; lane < count; ++lane)
        to[row * panel_width<T> + lane] = from[row * row_stride + lane * column_stride];
    }
  }
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

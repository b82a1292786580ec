#pragma once

// The GEMM kernel, C (M x N) = A (M x K) * B (K x N), with the operands that `Gemm` describes. `pack` cuts B into
// panels of K rows by two vectors, each contiguous. For one panel, `micro_kernel` keeps a micro-tile of C in registers
// over all of K: each step loads a row of the panel, broadcasts one element from each row of A, and adds their outer
// product. A is never packed, and blocking for the caches is left to the callers.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/transpose.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// The micro-tile is this many rows (MR) by `panel_width` columns (NR).
inline constexpr int micro_tile_rows = vector_registers == 32 ? 8 : 6;
// A micro-tile of fewer rows, which wastes less work on the rows that are left over.
inline constexpr int short_micro_tile_rows = 4;
template <class T>
inline constexpr int64_t panel_width = 2 * lanes<T>;

// Computes rows [first, last) of C for the panel that starts at `column`, in micro-tiles of `Height` rows by `Vectors`
// vectors. `tail` loads and stores the last vector of each row of C, which may be partial.
template <class T, int Height, int Vectors, class Tail>
[[gnu::noinline]] void micro_kernel(const Gemm<T>& args_ref, int64_t first, int64_t last, int64_t column,
                                    const T* panel, Tail tail) {
  // A local copy tells the compiler that the stores cannot change these fields.
  const Gemm<T> args = args_ref;
  const IndirectRows& rows = args.rows;
  const int64_t b_step = args.b_step != 0 ? args.b_step : panel_width<T>;
  const int64_t b_tap_size = args.k_per_tap * b_step;
  for (; first < last; first += Height) {
    const T* a[Height];
    Vector<T> sums[Height][Vectors];
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      // A micro-tile that reaches past the end repeats the last row, and does not store the repeats.
      a[row] = args.a + rows.sources[lesser(first + row, last - 1)];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) sums[row][v] = Vector<T>(0);
    }

    for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
      int64_t at = tap->offset;
      const T* b = panel + tap->index * b_tap_size;
      const T* const end = b + b_tap_size;
      do {
        Vector<T> b_row[Vectors];
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) b_row[v] = Vector<T>::load_unaligned(b + v * lanes<T>);
#pragma GCC unroll 8
        for (int row = 0; row < Height; ++row) {
          const Vector<T> value(a[row][at]);
#pragma GCC unroll 2
          for (int v = 0; v < Vectors; ++v) sums[row][v] = xsimd::fma(value, b_row[v], sums[row][v]);
        }
        at += args.a_step;
        b += b_step;
      } while (b != end);
    }

    const auto finish = [&](const auto& epilogue) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int row = 0; row < Height; ++row) {
        if (first + row >= last) break;
        T* c = args.c + rows.targets[first + row] + column;
        if constexpr (Vectors == 2) Whole<T>{}.store(c, epilogue(sums[row][0], c, 0, Whole<T>{}));
        constexpr int64_t at = (Vectors - 1) * lanes<T>;
        tail.store(c + at, epilogue(sums[row][Vectors - 1], c, at, tail));
      }
    };
    if (args.accumulate) {
      finish([](Vector<T> sum, const T* c, int64_t at, auto access) { return sum + access.load(c + at); });
    } else if (args.bias != nullptr) {
      finish(
          [&](Vector<T> sum, const T*, int64_t at, auto access) { return sum + access.load(args.bias + column + at); });
    } else {
      finish([](Vector<T> sum, const T*, int64_t, auto) { return sum; });
    }
  }
}

// Covers all rows of one panel with full micro-tiles, and then short ones.
template <class T, int Vectors, class Tail>
void gemm_panel(const Gemm<T>& args, int64_t column, const T* panel, Tail tail) {
  // It takes eight independent sums to hide the latency of a multiply-add, so a panel of one vector takes eight rows.
  constexpr int height = Vectors == 1 ? 8 : micro_tile_rows;
  const int64_t count = args.rows.count;
  int64_t leftover = count % height;
  // Two short micro-tiles replace a full one and a short one where they cover the same rows. A remainder too high for
  // one short micro-tile gets a full one.
  if (leftover > 0 && leftover + height <= int64_t{2} * short_micro_tile_rows && count > height) {
    leftover += height;
  } else if (leftover > short_micro_tile_rows) {
    leftover = 0;
  }
  if (leftover < count) micro_kernel<T, height, Vectors>(args, 0, count - leftover, column, panel, tail);
  if (leftover > 0) micro_kernel<T, short_micro_tile_rows, Vectors>(args, count - leftover, count, column, panel, tail);
}

template <class T>
void gemm(const Gemm<T>& args) {
  const T* panel = args.b;
  for (int64_t column = 0; column < args.n; column += panel_width<T>, panel += args.panel_size) {
    const int64_t width = args.n - column;
    if (width >= panel_width<T>) {
      gemm_panel<T, 2>(args, column, panel, Whole<T>{});
    } else if (width > lanes<T>) {
      gemm_panel<T, 2>(args, column, panel, Partial<T>{width - lanes<T>});
    } else if (width == lanes<T>) {
      gemm_panel<T, 1>(args, column, panel, Whole<T>{});
    } else {
      gemm_panel<T, 1>(args, column, panel, Partial<T>{width});
    }
  }
}

// Panel p holds the columns from `p * panel_width` on, row after row. Contiguous rows are copied as vectors, contiguous
// columns are transposed, and any other matrix is copied element by element.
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

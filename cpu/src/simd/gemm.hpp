#pragma once

// The GEMM kernel, C (M x N) = A (M x K) * B (K x N), with the operands that `Gemm` describes. `pack` cuts B into
// panels of K rows by a few vectors, each contiguous. For one panel, `micro_kernel` keeps a micro-tile of C in
// registers over all of K: each step loads a row of the panel, broadcasts one element from each row of A, and adds
// their outer product. A is never packed, and blocking for the caches is left to the callers.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/pairs.hpp"
#include "cpu/src/simd/prefetch.hpp"
#include "cpu/src/simd/transpose.hpp"
#include "framework/src/kernels/functions.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

inline constexpr int most_panel_vectors = vector_registers == 32 ? 4 : 3;

// A micro-tile's sums take up to three quarters of the registers, and its rows take at most eight pointers.
template <int Vectors>
inline constexpr int micro_tile_rows = lesser(vector_registers * 3 / 4 / Vectors, 8);

// Stores a whole micro-tile, whose rows end in whole vectors.
template <class T, int Height, int Vectors>
[[gnu::always_inline]] inline void store_micro_tile(const Gemm<T>& args, const int64_t* targets, int64_t column,
                                                    Vector<T> (&sums)[Height][Vectors]) {
  T* const corner = args.c + column;
  const auto for_each_sum = [&](const auto& body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      T* c = corner + targets[row];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) body(sums[row][v], c, v * lanes<T>);
    }
  };
  if (args.accumulate) {
    for_each_sum([](Vector<T>& sum, const T* c, int64_t at) { sum += Whole<T>{}.load(c + at); });
  } else if (args.bias != nullptr) {
    for_each_sum([&](Vector<T>& sum, const T*, int64_t at) { sum += Whole<T>{}.load(args.bias + column + at); });
  }
  if (const T* residual = args.finish.residual)
    for_each_sum([&](Vector<T>& sum, const T* c, int64_t at) { sum += Whole<T>{}.load(residual + (c - args.c) + at); });
  if (args.finish.clamps) {
    const Vector<T> low(args.finish.low), high(args.finish.high);
    for_each_sum([&](Vector<T>& sum, const T*, int64_t) { sum = formula::clamped(sum, low, high); });
  }
  for_each_sum([](Vector<T> sum, T* c, int64_t at) { Whole<T>{}.store(c + at, sum); });
}

// Computes rows [first, last) of C for the panel that starts at `column`, in micro-tiles of `Height` rows by `Vectors`
// vectors. One that reaches past the end repeats the last row, and does not store the repeats.
// With `Streams`, each micro-tile fetches its share of `next_b`, a cache line at most in each step. A `Prefetcher`'s
// bursts could not keep up with that, and would stall the sums.
template <class T, Factors Kind, int Height, int Vectors, bool Streams>
[[gnu::noinline]] void micro_kernel(const Gemm<T>& args, int64_t first, int64_t last, int64_t column, const T* panel) {
  const IndirectRows& rows = args.rows;
  const int64_t a_step = args.a_step;
  const int64_t b_step = args.b_step != 0 ? args.b_step : args.panel_width;
  const int64_t b_tap_size = args.k_per_tap * b_step;
  const Clipped<T> tail{args.n - column - (Vectors - 1) * lanes<T>};
  const int64_t row_share = Streams ? b_tap_size / args.rows.count : 0;
  const int64_t ahead_step = Streams ? lesser<int64_t>(b_step * Height / args.rows.count, cache_line / sizeof(T)) : 0;
  for (; first < last; first += Height) {
    prefetch_for(args.prefetcher, Height * Vectors * lanes<T> * rows.tap_count * args.k_per_tap);
    const bool is_full = first + Height <= last;
    const T* a[Height];
    if (__builtin_expect(is_full, 1)) {
#pragma GCC unroll 8
      for (int row = 0; row < Height; ++row) a[row] = args.a + rows.sources[first + row];
    } else {
#pragma GCC unroll 8
      for (int row = 0; row < Height; ++row) a[row] = args.a + rows.sources[lesser(first + row, last - 1)];
    }
    Vector<T> sums[Height][Vectors];
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] = Vector<T>(0);
    }

    const Tap* tap = rows.taps;
    for (const Tap* const last_tap = tap + rows.tap_count; tap != last_tap; ++tap) {
      int64_t at = tap->offset;
      const T* b = panel + tap->index * b_tap_size;
      const T* const end = b + b_tap_size;
      const T* ahead = Streams ? args.next_b + tap->index * b_tap_size + first * row_share : nullptr;
      do {
        if constexpr (Streams) {
          __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
          ahead += ahead_step;
        }
        Vector<T> b_row[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) b_row[v] = in_register(Vector<T>::load_unaligned(b + v * lanes<T>));
#pragma GCC unroll 8
        for (int row = 0; row < Height; ++row) {
          const Vector<T> value(a[row][at]);
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) sums[row][v] = multiply_add<Kind, T>(value, b_row[v], sums[row][v]);
        }
        at += a_step;
        b += b_step;
      } while (b != end);
    }

    if (is_full && tail.is_whole()) {
      store_micro_tile(args, rows.targets + first, column, sums);
      continue;
    }
    const bool accumulates = args.accumulate;
    const Finish<T> finish = args.finish;
    const T* const bias = args.bias != nullptr ? args.bias + column : nullptr;
    T* const corner = args.c + column;
    const int64_t* const targets = rows.targets + first;
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      if (first + row >= last) break;
      T* c = corner + targets[row];
      constexpr int whole = Vectors - 1;
      const auto add = [&](const T* term) __attribute__((always_inline)) {
#pragma GCC unroll 4
        for (int v = 0; v < whole; ++v) sums[row][v] += Whole<T>{}.load(term + v * lanes<T>);
        sums[row][whole] += tail.load(term + whole * lanes<T>);
      };
      if (const T* term = accumulates ? c : bias) add(term);
      if (finish.residual != nullptr) add(finish.residual + column + targets[row]);
      if (finish.clamps) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          sums[row][v] = formula::clamped(sums[row][v], Vector<T>(finish.low), Vector<T>(finish.high));
      }
#pragma GCC unroll 4
      for (int v = 0; v < whole; ++v) Whole<T>{}.store(c + v * lanes<T>, sums[row][v]);
      tail.store(c + whole * lanes<T>, sums[row][whole]);
    }
  }
}

// Covers all rows of one panel with full micro-tiles, and then short ones, which waste less on the rows left over.
template <class T, Factors Kind, bool Streams = false, int Vectors = most_panel_vectors>
void gemm_panel(const Gemm<T>& args, int64_t column, const T* panel) {
  if constexpr (Vectors > 1) {
    if (lesser(args.panel_width, args.n - column) <= (Vectors - 1) * lanes<T>)
      return gemm_panel<T, Kind, Streams, Vectors - 1>(args, column, panel);
  }
  constexpr int full = micro_tile_rows<Vectors>;
  constexpr int shorter = full > 4 ? 4 : 2;
  const int64_t count = args.rows.count;
  int64_t leftover = count % full;
  // Two short micro-tiles replace a full one and a short one where they cover the same rows. A remainder too high for
  // one short micro-tile gets a full one.
  if (leftover > 0 && leftover + full <= int64_t{2} * shorter && count > full) {
    leftover += full;
  } else if (leftover > shorter) {
    leftover = 0;
  }
  if constexpr (Kind == Factors::EmulatedPairs) {  // which only tests run, so it is not worth a second kernel
    micro_kernel<T, Kind, shorter, Vectors, Streams>(args, 0, count, column, panel);
  } else {
    if (leftover < count) micro_kernel<T, Kind, full, Vectors, Streams>(args, 0, count - leftover, column, panel);
    if (leftover > 0) micro_kernel<T, Kind, shorter, Vectors, Streams>(args, count - leftover, count, column, panel);
  }
}

template <class T, Factors Kind = Factors::Plain>
void gemm(const Gemm<T>& args) {
  if constexpr (Kind == Factors::Plain && std::is_same_v<T, float>) {
#ifdef __AVX512F__
    if (args.factors == Factors::Pairs) return gemm<T, Factors::Pairs>(args);
#endif
    if (args.factors != Factors::Plain) return gemm<T, Factors::EmulatedPairs>(args);
    if constexpr (lanes<T> >= 8) {  // narrower vectors wait less for memory, so they are not worth more kernels
      if (args.next_b != nullptr && args.rows.count > 0) return gemm_panel<T, Kind, /*Streams=*/true>(args, 0, args.b);
    }
  }
  const T* panel = args.b;
  for (int64_t column = 0; column < args.n; column += args.panel_width, panel += args.panel_size)
    gemm_panel<T, Kind>(args, column, panel);
}

// Panel p holds the columns from `p * panel_width` on, row after row. Contiguous rows are copied as vectors, contiguous
// columns are transposed, and any other matrix is copied element by element.
template <class T>
void pack(T* panels, int64_t panel_width, int64_t panel_size, const T* in, int64_t rows, int64_t row_stride,
          int64_t columns, int64_t column_stride) {
  constexpr Whole<T> whole;
  if (column_stride == 1) {
    // Several rows at a time keep more loads from memory in flight.
    constexpr int64_t band = 8;
    for (int64_t first = 0; first < rows; first += band) {
      T* to = panels;
      for (int64_t column = 0; column < columns; column += panel_width, to += panel_size) {
        for (int64_t row = first; row < lesser(first + band, rows); ++row) {
          for_each_vector<T>(lesser(panel_width, columns - column), [&](int64_t at, auto access) {
            whole.store(to + row * panel_width + at, access.load(in + row * row_stride + column + at));
          });
        }
      }
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += panel_width, panels += panel_size) {
    const int64_t count = lesser(panel_width, columns - column);
    const T* from = in + column * column_stride;
    for (int64_t row = 0; count % lanes<T> != 0 && row < rows; ++row)
      whole.store(panels + row * panel_width + count / lanes<T> * lanes<T>, Vector<T>(0));
    if (row_stride == 1) {
      transpose(panels, panel_width, from, column_stride, /*rows=*/count, /*columns=*/rows);
      continue;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t lane = 0; lane < count; ++lane)
        panels[row * panel_width + lane] = from[row * row_stride + lane * column_stride];
    }
  }
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

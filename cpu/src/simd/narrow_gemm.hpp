#pragma once

// Kernels for a GEMM whose N is less than a vector, where the micro-kernel of gemm.hpp would leave most lanes empty.
// Here the vectors run along A instead. In `narrow_gemm` they run along K, so each element of C is a dot product whose
// lanes are added at the end. In `narrow_weight_grad` they run along the elements of a window (M), and each is
// multiplied by one broadcast gradient.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/prefetch.hpp"
#include "cpu/src/simd/transpose.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Calls `body<Height, Width>(column)` for groups of one to three columns. Each `Height` gives a micro-tile of eight to
// twelve independent sums.
template <class Body>
[[gnu::always_inline]] inline void for_each_column_group(int64_t columns, const Body& body) {
  int64_t column = 0;
  for (; columns - column >= 3 && columns - column != 4; column += 3) body.template operator()<4, 3>(column);
  for (; columns - column >= 2; column += 2) body.template operator()<4, 2>(column);
  if (column < columns) body.template operator()<8, 1>(column);
}

// Lane i of the result is the sum of the lanes of `vectors[i]`. Each round folds two vectors into one.
template <class T, int Count = lanes<T>>
[[gnu::always_inline]] inline Vector<T> sums_of_lanes(Vector<T>* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < Count / 2; ++i) {
      swap_blocks<Count / 2>(vectors[i], vectors[i + Count / 2]);
      vectors[i] += vectors[i + Count / 2];
    }
    return sums_of_lanes<T, Count / 2>(vectors);
  }
}

template <class T, int Height, int Width>
[[gnu::noinline]] void narrow_micro_kernel(const Gemm<T>& args_ref, int64_t column, int64_t column_step) {
  const Gemm<T> args = args_ref;
  const IndirectRows& rows = args.rows;
  for (int64_t first = 0; first < rows.count; first += Height) {
    prefetch_for(args.prefetcher, rows.tap_count * args.k_per_tap * Height * Width);
    const T* a[Height];
    Vector<T> sums[Height][Width];
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      a[row] = args.a + rows.sources[lesser(first + row, rows.count - 1)];
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) sums[row][c] = Vector<T>(0);
    }
    for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
      const T* b = args.b + column * args.panel_size + tap->index * args.k_per_tap;
      for_each_vector<T>(args.k_per_tap, [&](int64_t at, auto access) __attribute__((always_inline)) {
        Vector<T> factors[Width];
#pragma GCC unroll 3
        for (int c = 0; c < Width; ++c) factors[c] = access.load(b + c * args.panel_size + at);
#pragma GCC unroll 8
        for (int row = 0; row < Height; ++row) {
          const Vector<T> value =
              Width > 1 ? in_register(access.load(a[row] + tap->offset + at)) : access.load(a[row] + tap->offset + at);
#pragma GCC unroll 3
          for (int c = 0; c < Width; ++c) sums[row][c] = xsimd::fma(value, factors[c], sums[row][c]);
        }
      });
    }
    T totals[round_up(Height * Width, lanes<T>)];
#pragma GCC unroll 6
    for (int start = 0; start < Height * Width; start += lanes<T>) {
      Vector<T> group[lanes<T>];
#pragma GCC unroll 16
      for (int i = start; i < start + lanes<T>; ++i)
        group[i - start] = i < Height * Width ? sums[i / Width][i % Width] : Vector<T>(0);
      sums_of_lanes<T>(group).store_unaligned(totals + start);
    }
#pragma GCC unroll 8
    for (int row = 0; row < Height; ++row) {
      if (first + row >= rows.count) break;
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) {
        args.c[rows.targets[first + row] + (column + c) * column_step] =
            totals[row * Width + c] + (args.bias != nullptr ? args.bias[column + c] : T(0));
      }
    }
  }
}

template <class T>
void narrow_gemm(const Gemm<T>& args, int64_t column_step) {
  for_each_column_group(args.n, [&]<int Height, int Width>(int64_t column) {
    narrow_micro_kernel<T, Height, Width>(args, column, column_step);
  });
}

template <class T, int Height, int Width>
[[gnu::noinline]] void narrow_weight_grad_tile(T* out, const T* in, const T* grad, const IndirectRows& rows_ref) {
  const IndirectRows rows = rows_ref;
  constexpr Whole<T> whole;
  for (int64_t first = 0; first < rows.tap_count; first += Height) {
    const T* a[Height];
    Vector<T> sums[Height][Width];
#pragma GCC unroll 8
    for (int tap = 0; tap < Height; ++tap) {
      a[tap] = in + rows.taps[lesser(first + tap, rows.tap_count - 1)].offset;
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) sums[tap][c] = Vector<T>(0);
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      Vector<T> factors[Width];
#pragma GCC unroll 3
      for (int c = 0; c < Width; ++c) factors[c] = Vector<T>(grad[rows.targets[row] + c]);
#pragma GCC unroll 8
      for (int tap = 0; tap < Height; ++tap) {
        const Vector<T> value = in_register(whole.load(a[tap] + rows.sources[row]));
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
void narrow_weight_grad(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t columns) {
  for_each_column_group(columns, [&]<int Height, int Width>(int64_t column) {
    narrow_weight_grad_tile<T, Height, Width>(sums + column * rows.tap_count * lanes<T>, in, grad + column, rows);
  });
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

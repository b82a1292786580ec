#pragma once

// A banded matrix times rows of `inner` elements: each target row is a weighted sum of a run of source rows, with the
// vectors along the rows. A run of up to three rows keeps its weights in registers. A long run is summed pairwise, so
// its rounding error grows only with the logarithm of its length. No source outside a run is read, so an infinity
// meets no weight but its own. Two more kernels apply the matrices of two axes at once, for short runs.

#include "cpu/src/simd/pick_lanes.hpp"
#include "cpu/src/simd/resampling_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// The access for rows of one element.
template <class T>
struct SingleElement {
  T load(const T* from) const { return *from; }
  void store(T* to, T value) const { *to = value; }
};

// `count` rows that lie `pitch` apart, and their weights.
template <class T>
struct WeightedRows {
  WeightedRows part(int64_t first, int64_t rows) const {
    return {in + first * pitch, pitch, weights + first * weight_step, weight_step, rows};
  }

  const T* in;
  int64_t pitch;
  const T* weights;
  int64_t weight_step;
  int64_t count;
};

template <class T>
WeightedRows<T> source_rows(const T* in, int64_t pitch, const BandedMatrix<T>& matrix, const SourceRun& run) {
  return {in + run.first * pitch, pitch, matrix.weights + run.weight, matrix.weight_step, run.count};
}

inline constexpr int64_t longest_plain_sum = 64;

template <class T, class Access>
auto pairwise_sum(const WeightedRows<T>& rows, int64_t column, Access access) -> decltype(access.load(rows.in));

// The weighted sum of one or more rows, at one column. Two running sums hide the latency of adding.
template <class T, class Access>
[[gnu::always_inline]] inline auto weighted_sum(const WeightedRows<T>& rows, int64_t column, Access access) {
  using Value = decltype(access.load(rows.in));
  if (rows.count > longest_plain_sum) return pairwise_sum(WeightedRows<T>(rows), column, access);
  const auto term = [&](int64_t row) -> Value {
    return Value(rows.weights[row * rows.weight_step]) * access.load(rows.in + row * rows.pitch + column);
  };
  Value even = term(0);
  if (rows.count == 1) return even;
  Value odd = term(1);
  int64_t row = 2;
  for (; row + 1 < rows.count; row += 2) {
    even += term(row);
    odd += term(row + 1);
  }
  if (row < rows.count) even += term(row);
  return Value(even + odd);
}

template <class T, class Access>
[[gnu::noinline]] auto pairwise_sum(const WeightedRows<T>& rows, int64_t column, Access access)
    -> decltype(access.load(rows.in)) {
  const int64_t half = rows.count / 2;
  return weighted_sum(rows.part(0, half), column, access) +
         weighted_sum(rows.part(half, rows.count - half), column, access);
}

// Stores `value(column)` along a row of at least one vector. The last vector moves back to overlap the one before it.
template <class T, class Value>
[[gnu::always_inline]] inline void fill_row(T* out, int64_t inner, const Value& value) {
  for (int64_t next = 0; next < inner; next += lanes<T>) {
    const int64_t column = lesser(next, inner - lanes<T>);
    Whole<T>{}.store(out + column, value(column));
  }
}

template <int Count, class T>
[[gnu::always_inline]] inline void sum_few_rows(T* out, const WeightedRows<T>& rows) {
  Vector<T> weights[Count];
  for (int row = 0; row < Count; ++row) weights[row] = Vector<T>(rows.weights[row * rows.weight_step]);
  fill_row(out, rows.pitch, [&](int64_t column) {
    Vector<T> sum = weights[0] * Whole<T>{}.load(rows.in + column);
    for (int row = 1; row < Count; ++row) sum += weights[row] * Whole<T>{}.load(rows.in + row * rows.pitch + column);
    return sum;
  });
}

// Rows of one element lie side by side, so a long run with one weight is summed as rows of one vector.
template <class T>
[[gnu::always_inline]] inline T sum_elements(const WeightedRows<T>& rows) {
  if (rows.weight_step != 0 || rows.count < 2 * lanes<T>) return weighted_sum(rows, 0, SingleElement<T>{});
  const int64_t vectors = rows.count / lanes<T>;
  const int64_t rest = rows.count % lanes<T>;
  Vector<T> sum = pairwise_sum(WeightedRows<T>{rows.in, lanes<T>, rows.weights, 0, vectors}, 0, Whole<T>{});
  if (rest > 0) sum += Vector<T>(rows.weights[0]) * Partial<T>{rest}.load(rows.in + vectors * lanes<T>);
  return sum_of_lanes<T>(sum);
}

// Calls `sum(target row, its source rows)` for each target, except that it zeroes those that have no sources.
template <class T, class Sum>
[[gnu::noinline]] void for_each_target(T* out, const T* in, const BandedMatrix<T> matrix, int64_t outer,
                                       int64_t out_row, int64_t in_row, const Sum sum) {
  for (; outer > 0; --outer, in += matrix.sources * in_row) {
    for (const SourceRun* run = matrix.runs; run != matrix.runs + matrix.targets; ++run, out += out_row) {
      if (run->count > 0) {
        sum(out, source_rows(in, in_row, matrix, *run));
      } else {
        for_each_vector<T>(out_row, [&](int64_t column, auto access) { access.store(out + column, Vector<T>(0)); });
      }
    }
  }
}

template <class T>
void resample(T* out, const T* in, const BandedMatrix<T>& matrix, int64_t outer, int64_t inner) {
  using Rows = WeightedRows<T>;
  if (inner == 1)
    return for_each_target(out, in, matrix, outer, 1, 1, [](T* to, Rows rows) { *to = sum_elements(rows); });
  if (inner < lanes<T>) {
    return for_each_target(out, in, matrix, outer, inner, inner, [access = Partial<T>{inner}](T* to, Rows rows) {
      access.store(to, weighted_sum(rows, 0, access));
    });
  }
  for_each_target(out, in, matrix, outer, inner, inner, [](T* to, Rows rows) {
    if (rows.count == 1) return sum_few_rows<1>(to, rows);
    if (rows.count == 2) return sum_few_rows<2>(to, rows);
    if (rows.count == 3) return sum_few_rows<3>(to, rows);
    fill_row(to, rows.pitch, [&](int64_t column) { return weighted_sum(rows, column, Whole<T>{}); });
  });
}

// Stores `Count` vectors of one pixel: the sum over a rectangle of pixels, which `lines` repeats from `pixels`.
template <int Count, class T>
[[gnu::always_inline]] inline void sum_rectangle(T* out, const WeightedRows<T>& lines, const WeightedRows<T>& pixels,
                                                 int64_t column) {
  Vector<T> sums[Count];
  for (Vector<T>& sum : sums) sum = Vector<T>(0);
  for (int64_t line = 0; line < lines.count; ++line) {
    const T* from = pixels.in + line * lines.pitch + column;
    const T line_weight = lines.weights[line * lines.weight_step];
    for (int64_t pixel = 0; pixel < pixels.count; ++pixel, from += pixels.pitch) {
      const Vector<T> weight(line_weight * pixels.weights[pixel * pixels.weight_step]);
      for (int i = 0; i < Count; ++i) sums[i] = xsimd::fma(weight, Whole<T>{}.load(from + i * lanes<T>), sums[i]);
    }
  }
  for (int i = 0; i < Count; ++i) Whole<T>{}.store(out + column + i * lanes<T>, sums[i]);
}

template <class T>
void resample_planes(T* out, const T* in, const BandedMatrix<T>& rows, const BandedMatrix<T>& columns, int64_t outer,
                     int64_t inner) {
  constexpr int block = 4;
  const auto sum_line = [columns, inner](T* to, const WeightedRows<T>& lines) {
    for (const SourceRun* run = columns.runs; run != columns.runs + columns.targets; ++run, to += inner) {
      const WeightedRows<T> pixels = source_rows(lines.in, inner, columns, *run);
      if (lines.count == 1 && pixels.count == 1) {
        const Vector<T> weight(lines.weights[0] * pixels.weights[0]);
        fill_row(to, inner, [&](int64_t column) { return weight * Whole<T>{}.load(pixels.in + column); });
        continue;
      }
      int64_t column = 0;
      for (; column + block * lanes<T> <= inner; column += block * lanes<T>)
        sum_rectangle<block>(to, lines, pixels, column);
      for (; column + 2 * lanes<T> <= inner; column += 2 * lanes<T>) sum_rectangle<2>(to, lines, pixels, column);
      for (; column < inner; column += lanes<T>) sum_rectangle<1>(to, lines, pixels, lesser(column, inner - lanes<T>));
    }
  };
  for_each_target(out, in, rows, outer, columns.targets * inner, columns.sources * inner, sum_line);
}

// Stores one line of targets. `Count` is the number of source lines, or 0 for any number.
template <int Count, class T, class Access>
[[gnu::always_inline]] inline void shuffle_line(T* out, const WeightedRows<T>& lines, const ShuffledLine<T>& line,
                                                Access access) {
  const WeightedShuffle<T>* shuffle = line.shuffles;
  const int64_t* end = line.ends;
  const Vector<T> first_weight(lines.weights[0]);
  fill_row(out, line.targets, [&](int64_t) {
    Vector<T> sum(-T{0});
    for (const WeightedShuffle<T>* last = line.shuffles + *end++; shuffle != last; ++shuffle) {
      const T* from = lines.in + shuffle->from;
      Vector<T> sources = first_weight * access.load(from);
      for (int64_t i = 1; i < (Count > 0 ? Count : lines.count); ++i) {
        const Vector<T> weight(lines.weights[i * lines.weight_step]);
        sources = xsimd::fma(weight, access.load(from + i * lines.pitch), sources);
      }
      WordPicks picks;
      __builtin_memcpy(&picks, shuffle->picks, sizeof picks);
      sum = xsimd::fma(pick_lanes<T>(sources, picks, Vector<T>(0)), Whole<T>{}.load(shuffle->weights), sum);
    }
    return sum;
  });
}

template <class T>
void shuffle_planes(T* out, const T* in, const BandedMatrix<T>& rows, const ShuffledLine<T>& line, int64_t outer) {
  for_each_target(out, in, rows, outer, line.targets, line.sources, [line](T* to, const WeightedRows<T>& lines) {
    if (line.sources < lanes<T>) return shuffle_line<0>(to, lines, line, Partial<T>{line.sources});
    if (lines.count == 1) return shuffle_line<1>(to, lines, line, Whole<T>{});
    if (lines.count == 2) return shuffle_line<2>(to, lines, line, Whole<T>{});
    shuffle_line<0>(to, lines, line, Whole<T>{});
  });
}

template <class T>
constexpr RealResamplingKernels<T> real_resampling_table() {
  RealResamplingKernels<T> table{
      .resample = resample<T>, .resample_planes = resample_planes<T>, .shuffle_planes = nullptr};
  if constexpr (can_pick_lanes) table.shuffle_planes = shuffle_planes<T>;
  return table;
}

inline constexpr ResamplingKernels resampling_table{
    .real = {real_resampling_table<float>(), real_resampling_table<double>()}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// A banded matrix times rows of `inner` elements: each target row is a weighted sum of a run of source rows, with the
// vectors along the rows. A run of up to three rows keeps its weights in registers. A long run is summed pairwise, so
// its rounding error grows only with the logarithm of its length. No source outside a run is read, so an infinity
// meets no weight but its own.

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
[[gnu::noinline]] void for_each_target(T* out, const T* in, const BandedMatrix<T> matrix, int64_t outer, int64_t inner,
                                       const Sum sum) {
  for (; outer > 0; --outer, in += matrix.sources * inner) {
    for (const SourceRun* run = matrix.runs; run != matrix.runs + matrix.targets; ++run, out += inner) {
      if (run->count > 0) {
        sum(out, WeightedRows<T>{in + run->first * inner, inner, matrix.weights + run->weight, matrix.weight_step,
                                 run->count});
      } else {
        for_each_vector<T>(inner, [&](int64_t column, auto access) { access.store(out + column, Vector<T>(0)); });
      }
    }
  }
}

template <class T>
void resample(T* out, const T* in, const BandedMatrix<T>& matrix, int64_t outer, int64_t inner) {
  using Rows = WeightedRows<T>;
  if (inner == 1) return for_each_target(out, in, matrix, outer, 1, [](T* to, Rows rows) { *to = sum_elements(rows); });
  if (inner < lanes<T>) {
    return for_each_target(out, in, matrix, outer, inner, [access = Partial<T>{inner}](T* to, Rows rows) {
      access.store(to, weighted_sum(rows, 0, access));
    });
  }
  for_each_target(out, in, matrix, outer, inner, [](T* to, Rows rows) {
    if (rows.count == 1) return sum_few_rows<1>(to, rows);
    if (rows.count == 2) return sum_few_rows<2>(to, rows);
    if (rows.count == 3) return sum_few_rows<3>(to, rows);
    fill_row(to, rows.pitch, [&](int64_t column) { return weighted_sum(rows, column, Whole<T>{}); });
  });
}

inline constexpr ResamplingKernels resampling_table{.real = {{.resample = resample<float>}, {.resample = resample<double>}}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

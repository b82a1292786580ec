#pragma once

#include "cpu/src/simd/reduction_kernels.hpp"
#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/portable.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Adds values[i] to sums[i % period] in double, four periods at a time where it can. The loops are scalar because the
// compiler vectorises them itself, with loads that widen to double.
template <class T>
void accumulate(double* __restrict sums, int64_t period, const T* __restrict values, int64_t count) {
  for (; count >= 4 * period; count -= 4 * period, values += 4 * period) {
    for (int64_t i = 0; i < period; ++i)
      sums[i] += (double{values[i]} + values[period + i]) + (double{values[2 * period + i]} + values[3 * period + i]);
  }
  for (int64_t done = 0; done < count; done += period) {
    for (int64_t i = 0; i < lesser(period, count - done); ++i) sums[i] += values[done + i];
  }
}

template <class T>
inline constexpr RealReductionKernels<T> real_reduction_table{.accumulate = accumulate<T>};

inline constexpr ReductionKernels reduction_table{.real = {real_reduction_table<float>, real_reduction_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

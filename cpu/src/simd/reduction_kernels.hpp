#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

template <class T>
struct RealReductionKernels {
  // sums[i % period] += values[i].
  void (*accumulate)(double* sums, int64_t period, const T* values, int64_t count);
};

struct ReductionKernels {
  ForReals<RealReductionKernels> real;
};

template <class T>
const RealReductionKernels<T>& reduction_kernels() {
  return kernel_set().reduction.real.of<T>();
}

}  // namespace hem::detail::cpu

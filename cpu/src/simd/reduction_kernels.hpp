#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/reduction.hpp"

namespace hem::detail::cpu {

// A matrix with contiguous rows, to be reduced to one result for each row or for each column. `results` and `places`
// have room for whole vectors.
template <class T>
struct ReduceTile {
  const T* in;
  int64_t row_stride;
  int64_t rows;
  int64_t columns;
  bool along_rows;
  T* results;
  T* places;  // if the op gives an index: the column or row of each result's first occurrence
};

template <class T>
struct RealReductionKernels {
  // A mean is left as a sum.
  void (*reduce)(const ReduceTraits& traits, const ReduceTile<T>& tile);
};

struct ReductionKernels {
  ForReals<RealReductionKernels> real;
};

template <class T>
const RealReductionKernels<T>& reduction_kernels() {
  return kernel_set().reduction.real.of<T>();
}

}  // namespace hem::detail::cpu

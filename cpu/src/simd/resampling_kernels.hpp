#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// The sources that one target is a weighted sum of, and the index of the first one's weight.
struct SourceRun {
  int64_t first;
  int64_t count;
  int64_t weight;
};

// A banded matrix of (targets, sources), with a run for each target.
template <class T>
struct BandedMatrix {
  const SourceRun* runs;
  const T* weights;
  int64_t weight_step;  // 0 if all sources of a run share one weight, else 1
  int64_t targets;
  int64_t sources;
};

template <class T>
struct RealResamplingKernels {
  // Applies the matrix to the middle axis: from (outer, sources, inner) to (outer, targets, inner).
  void (*resample)(T* out, const T* in, const BandedMatrix<T>& matrix, int64_t outer, int64_t inner);
};

struct ResamplingKernels {
  ForReals<RealResamplingKernels> real;
};

template <class T>
const RealResamplingKernels<T>& resampling_kernels() {
  return kernel_set().resampling.real.of<T>();
}

}  // namespace hem::detail::cpu

#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// `count` consecutive elements of a channels-last array. The per-channel arrays `mean`, `scale` and `shift` are
// repeated to a length of `period`, a multiple of both the channel count and every vector width.
template <class T>
struct ChannelSpan {
  const T* in;
  const T* grad = nullptr;
  int64_t count;
  int64_t period;
  const T* mean;
  const T* scale = nullptr;
  const T* shift = nullptr;
  bool relu = false;
};

template <class T>
struct RealNormalizationKernels {
  // Each writes two arrays of `period` sums: of x - mean and its square, or of g and g * (x - mean).
  void (*moment_sums)(T* sum, T* square_sum, const ChannelSpan<T>& span);
  void (*gradient_sums)(T* sum, T* centred_sum, const ChannelSpan<T>& span);
  void (*normalize)(T* out, const ChannelSpan<T>& span);
  void (*normalize_backward)(T* out, const ChannelSpan<T>& span, const T* slope, const T* offset);
};

struct NormalizationKernels {
  ForReals<RealNormalizationKernels> real;
};

template <class T>
const RealNormalizationKernels<T>& normalization_kernels() {
  return kernel_set().normalization.real.of<T>();
}

}  // namespace hem::detail::cpu

#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/elementwise.hpp"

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
  Rectifier rectifier = {};
};

// `rows` contiguous rows of `length` elements, each with its own `mean`, `scale` and `shift`.
template <class T>
struct NormRows {
  const T* in;
  const T* grad = nullptr;
  int64_t rows;
  int64_t length;
  const T* mean = nullptr;
  const T* scale = nullptr;
  const T* shift = nullptr;
  Rectifier rectifier = {};
};

// Some channels of the pixels at those offsets from `in`.
template <class T>
struct ListedPixels {
  const T* in;
  const int64_t* offsets;
  int64_t count;
  int64_t channels;
};

template <class T>
struct RealNormalizationKernels {
  // Each writes two arrays of `period` sums: of x - mean and its square, or of g and g * (x - mean).
  void (*moment_sums)(T* sum, T* square_sum, const ChannelSpan<T>& span);
  void (*gradient_sums)(T* sum, T* centred_sum, const ChannelSpan<T>& span);
  void (*normalize)(T* out, const ChannelSpan<T>& span);
  void (*normalize_backward)(T* out, const ChannelSpan<T>& span, const T* slope, const T* offset);

  // The same four passes with one value for each row. The first chooses the pivots that it measures from.
  void (*row_moment_sums)(T* pivot, T* sum, T* square_sum, const NormRows<T>& rows);
  void (*row_gradient_sums)(T* sum, T* centred_sum, const NormRows<T>& rows);
  void (*normalize_rows)(T* out, const NormRows<T>& rows);
  void (*normalize_rows_backward)(T* out, const NormRows<T>& rows, const T* slope, const T* offset);
  // The first of those, with one value for each channel.
  void (*pixel_moment_sums)(T* pivot, T* sum, T* square_sum, const ListedPixels<T>& pixels);

  // Layer norm, whose `weight` and `bias` have a value for each column. The forward pass writes the statistics. The
  // backward pass takes them as the rows' `mean` and `scale`, and adds to `parameter_grads`, which is (2, length).
  // The weight, the bias, the backward pass's `out` and `parameter_grads` may be null.
  void (*layer_norm)(T* out, T* mean, T* inverse_std, const NormRows<T>& rows, const T* weight, const T* bias, T eps);
  void (*layer_norm_backward)(T* out, T* parameter_grads, const NormRows<T>& rows, const T* weight);
};

struct NormalizationKernels {
  ForReals<RealNormalizationKernels> real;
};

template <class T>
const RealNormalizationKernels<T>& normalization_kernels() {
  return kernel_set().normalization.real.of<T>();
}

}  // namespace hem::detail::cpu

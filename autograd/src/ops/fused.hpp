#pragma once

// The ops behind the layers, for any number of axes, and the forms in which neighbouring layers merge.

#include <hem/ops/convolution.hpp>
#include <hem/ops/normalization.hpp>
#include <hem/ops/pooling.hpp>

#include "framework/src/pad_map.hpp"

namespace hem::detail {

Tensor pad(const Tensor& x, const PadMap& map);

// With `before`, the convolution of the padded input. It makes a padded copy only where one map cannot do both.
Tensor convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                   const PadMap* before = nullptr);
Tensor transposed_convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options);

Tensor max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options);
Tensor avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options);
Tensor adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size);

enum class NormScope : std::uint8_t { Batch, Instance };
Tensor channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, bool then_relu);

}  // namespace hem::detail

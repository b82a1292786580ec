#pragma once

// What layers/ calls instead of the public ops: these take the number of spatial axes as an argument, and some can do a
// neighbouring layer's work too.

#include <hem/ops/convolution.hpp>
#include <hem/ops/normalization.hpp>
#include <hem/ops/pooling.hpp>

#include "framework/src/pad_map.hpp"

namespace hem::detail {

Tensor pad(const Tensor& x, const PadMap& map);

// With `input_padding`, this is the convolution of `pad(x, *input_padding)`. It makes that copy only if the padding
// cannot be merged with the convolution's own.
Tensor convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                   const PadMap* input_padding = nullptr);
Tensor transposed_convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options);

Tensor max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options);
Tensor avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options);
Tensor adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size);

// `batch_norm` or `instance_norm`, and then `relu` in the same kernel if asked.
enum class NormScope : std::uint8_t { Batch, Instance };
Tensor channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, bool then_relu);

}  // namespace hem::detail

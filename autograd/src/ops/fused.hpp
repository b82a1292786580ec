#pragma once

// What layers/ and graph/ call instead of the public ops: these take the number of spatial axes as an argument, and
// some can do a neighbouring layer's work too.

#include <hem/ops/convolution.hpp>
#include <hem/ops/normalization.hpp>
#include <hem/ops/pooling.hpp>

#include "framework/src/backend.hpp"

namespace hem::detail {

Tensor pad(const Tensor& x, const PadMap& map);

// The activation whose forward pass is that op.
Activation activation_of(MapOp forward, double parameter = 0);
Tensor activated(const Activation& activation, const Tensor& x);
// Records an activation, where the op that made `x` has applied it to those elements already. Unless it
// `reads_output`, `x` must need no gradient.
Tensor recorded_as_activated(const Activation& activation, const Tensor& x);

// The layout in which a device's kernels take a convolution's weight. Any other costs a copy in each pass.
inline Shape filter_layout(Device device, int64_t rank) {
  return device.is_cpu() ? row_major(rank) : channels_last(rank);
}

// With `input_padding`, this is the convolution of `pad(x, *input_padding)`. It makes that copy only if the padding
// cannot be merged with the convolution's own. Both of these apply any activation to their result. The first may set
// `moments` to those of its sums. A `residual`, which has a batch axis, is added before the activation, unseen by the
// tape.
Tensor convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                   const PadMap* input_padding = nullptr, const Activation* activation = nullptr,
                   ChannelMoments* moments = nullptr, const Tensor& residual = {});
Tensor transposed_convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options, const Activation* activation = nullptr,
                              const Tensor& residual = {});

// Dropout with one draw for each index of the first `drawn_axes` axes.
Tensor drop(std::string_view op, const Tensor& x, int64_t drawn_axes, double p, bool training);

Tensor max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options);
Tensor avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options);
Tensor adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size);
Tensor adaptive_max_pool(int64_t dims, const Tensor& x, const Ints& output_size);

// `batch_norm`, `instance_norm` and `group_norm`, with any activation in the same pass. Batch norm uses the input's
// `moments` if they are defined. `batches` goes with running statistics that are being trained, and gets one more.
enum class NormScope : std::uint8_t { Batch, Instance };
Tensor channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, const Activation* activation,
                    const ChannelMoments* moments = nullptr, const Tensor& batches = {});
Tensor grouped_norm(const Tensor& x, int64_t num_groups, const AffineNormOptions& options,
                    const Activation* activation);

}  // namespace hem::detail

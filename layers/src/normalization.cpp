#include <algorithm>
#include <hem/nn/normalization.hpp>
#include <hem/ops/creation.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/tensor_impl.hpp"
#include "framework/src/check.hpp"

namespace hem::nn {

using detail::require;
using detail::text;

Norm::Norm(const Shape& shape, bool has_weight, bool has_bias, double eps) : eps_(eps) {
  require(!shape.empty() && std::ranges::min(shape) > 0, "a norm layer needs positive sizes, got ", shape);
  require(eps >= 0, "a norm layer's eps must not be negative, got ", eps);
  weight_ = &register_parameter("weight", has_weight ? ones(shape) : Tensor());
  bias_ = &register_parameter("bias", has_weight && has_bias ? zeros(shape) : Tensor());
}

ChannelNorm::ChannelNorm(int64_t dims, int64_t num_features, const BatchNormOptions& options)
    : Norm({num_features}, options.affine, options.bias, options.eps),
      dims_(dims),
      num_features_(num_features),
      momentum_(options.momentum) {
  require(momentum_ >= 0 && momentum_ <= 1, "a norm layer's momentum must be from 0 to 1, got ", momentum_);
  const bool tracks = options.track_running_stats;
  running_mean_ = &register_buffer("running_mean", tracks ? zeros({num_features}) : Tensor());
  running_var_ = &register_buffer("running_var", tracks ? ones({num_features}) : Tensor());
  num_batches_tracked_ = &register_buffer("num_batches_tracked", tracks ? full({}, 0) : Tensor());
}

ChannelNorm::ChannelNorm(int64_t dims, int64_t num_features, const InstanceNormOptions& options)
    : ChannelNorm(dims, num_features,
                  BatchNormOptions{.eps = options.eps,
                                   .momentum = options.momentum,
                                   .affine = options.affine,
                                   .track_running_stats = options.track_running_stats,
                                   .bias = options.bias}) {
  per_instance_ = true;
}

Tensor ChannelNorm::normalize(const Tensor& x, const detail::Activation* activation,
                              const detail::ChannelMoments* moments) {
  const Shape& shape = detail::array_of(x).shape;
  const bool unbatched = per_instance_ && x.dim() == dims_ + 1;
  const bool features_alone = !per_instance_ && dims_ == 1 && x.dim() == 2;
  require(x.dim() == dims_ + 2 || unbatched || features_alone, "needs an input with ", dims_ + 2,
          " axes (N, C, ...), got shape ", shape);
  const Tensor batch = unbatched ? x.unsqueeze(0) : x;
  const int64_t channels = shape[unbatched ? 0 : 1];
  require(channels == num_features_, "needs ", num_features_, " channels, but the input of shape ", shape, " has ",
          channels);

  const bool tracks = running_mean().defined();
  // PyTorch's InstanceNorm has the counter, but never advances it.
  const bool counts = is_training() && tracks && !per_instance_;
  const Tensor result =
      detail::channel_norm(per_instance_ ? detail::NormScope::Instance : detail::NormScope::Batch, batch,
                           {.running_mean = *running_mean_,
                            .running_var = *running_var_,
                            .weight = weight(),
                            .bias = bias(),
                            .training = is_training() || !tracks,
                            .momentum = momentum_,
                            .eps = eps()},
                           activation, moments, counts ? *num_batches_tracked_ : Tensor());
  return unbatched ? result.squeeze(0) : result;
}

std::string ChannelNorm::extra_repr() const {
  return text(num_features_, ", eps=", Scalar(eps()), ", momentum=", Scalar(momentum_),
              ", affine=", Scalar(weight().defined()), ", bias=", Scalar(bias().defined()),
              ", track_running_stats=", Scalar(running_mean().defined()));
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : Norm({num_channels}, options.affine, options.bias, options.eps),
      num_groups_(num_groups),
      num_channels_(num_channels) {
  require(num_groups > 0 && num_channels % num_groups == 0, "GroupNorm: ", num_groups, " groups do not divide ",
          num_channels, " channels");
}

Tensor GroupNorm::forward(const Tensor& x) { return normalize(x, /*activation=*/nullptr); }

Tensor GroupNorm::normalize(const Tensor& x, const detail::Activation* activation) {
  return detail::grouped_norm(x, num_groups_, {.weight = weight(), .bias = bias(), .eps = eps()}, activation);
}

std::string GroupNorm::extra_repr() const {
  return text(num_groups_, ", ", num_channels_, ", eps=", Scalar(eps()), ", affine=", Scalar(weight().defined()),
              ", bias=", Scalar(bias().defined()));
}

LayerNorm::LayerNorm(const Ints& normalized_shape, const LayerNormOptions& options)
    : Norm(normalized_shape.values(), options.elementwise_affine, options.bias, options.eps),
      normalized_shape_(normalized_shape.values()) {}

Tensor LayerNorm::forward(const Tensor& x) {
  return layer_norm(x, normalized_shape_, {.weight = weight(), .bias = bias(), .eps = eps()});
}

std::string LayerNorm::extra_repr() const {
  return text(normalized_shape_, ", eps=", Scalar(eps()), ", elementwise_affine=", Scalar(weight().defined()),
              ", bias=", Scalar(bias().defined()));
}

}  // namespace hem::nn

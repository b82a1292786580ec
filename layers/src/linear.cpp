#include <cmath>
#include <hem/nn/linear.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "framework/src/check.hpp"

namespace hem::nn {

using detail::require;

namespace {

Shape linear_shape(int64_t in_features, int64_t out_features) {
  require(in_features > 0 && out_features > 0, "Linear: the feature counts must be positive, got ", in_features,
          " and ", out_features);
  return {out_features, in_features};
}

}  // namespace

WeightedLayer::WeightedLayer(const Shape& weight_shape, int64_t bias_size, bool has_bias) {
  const int64_t fan_in = weight_shape.numel() / weight_shape[0];
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  weight_ = &register_parameter("weight", empty(weight_shape).uniform_(-bound, bound));
  bias_ = &register_parameter("bias", has_bias ? empty({bias_size}).uniform_(-bound, bound) : Tensor());
}

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : WeightedLayer(linear_shape(in_features, out_features), out_features, options.bias) {}

Tensor Linear::forward(const Tensor& x) { return linear(x, effective_weight(), bias()); }

std::string Linear::extra_repr() const {
  return detail::text("in_features=", in_features(), ", out_features=", out_features(),
                      ", bias=", Scalar(bias().defined()));
}

}  // namespace hem::nn

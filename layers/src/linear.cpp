#include <cmath>
#include <hem/nn/linear.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "framework/src/check.hpp"

namespace hem::nn {

using detail::require;

namespace {

// The Euclidean norm over `axes`. Over all axes it has rank 0, as PyTorch's `weight_g` has.
Tensor lengths(const Tensor& direction, const std::vector<int64_t>& axes) {
  return sqrt(pow(direction, 2).sum(axes, std::ssize(axes) < direction.dim()));
}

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

Tensor& WeightedLayer::weight() const {
  if (weight_v_ != nullptr)
    detail::fail(name(),
                 ": under weight_norm the weight is computed; use weight_g(), weight_v() or effective_weight()");
  return *weight_;
}

Tensor& WeightedLayer::weight_g() const {
  weight_v();
  return *weight_g_;
}

Tensor& WeightedLayer::weight_v() const {
  if (weight_v_ == nullptr) detail::fail(name(), ": the layer is not under weight_norm; use weight()");
  return *weight_v_;
}

Tensor WeightedLayer::effective_weight() const {
  return weight_v_ ? *weight_v_ * (*weight_g_ / lengths(*weight_v_, norm_axes_)) : *weight_;
}

void WeightedLayer::add_weight_norm(int64_t dim) {
  require(weight_v_ == nullptr, "weight_norm: the layer is under it already");
  const Tensor direction = weight_->detach().clone();
  if (dim != -1) dim = detail::checked_axis("weight_norm", dim, direction.dim());
  for (int64_t axis = 0; axis < direction.dim(); ++axis) {
    if (axis != dim) norm_axes_.push_back(axis);
  }
  weight_g_ = &register_parameter("weight_g", lengths(direction, norm_axes_));
  weight_v_ = &register_parameter("weight_v", direction);
  for (const Tensor* part : {weight_g_, weight_v_}) part->requires_grad_(weight_->requires_grad());
  *weight_ = {};
}

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : WeightedLayer(linear_shape(in_features, out_features), out_features, options.bias) {}

Tensor Linear::forward(const Tensor& x) { return linear(x, effective_weight(), bias()); }

std::string Linear::extra_repr() const {
  const Shape shape = effective_weight().shape();
  return detail::text("in_features=", shape[1], ", out_features=", shape[0], ", bias=", Scalar(bias().defined()));
}

}  // namespace hem::nn

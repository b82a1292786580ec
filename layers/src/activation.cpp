#include <hem/nn/activation.hpp>
#include <hem/ops/creation.hpp>

#include "autograd/src/ops/fused.hpp"
#include "framework/src/check.hpp"

namespace hem {

detail::FunctionLayer::FunctionLayer(std::function<Tensor(const Tensor&)> function, std::string description)
    : function_(std::move(function)), description_(std::move(description)) {}

detail::FunctionLayer::FunctionLayer(std::function<Tensor(const Tensor&)> function, const Activation& activation,
                                     std::string description)
    : function_(std::move(function)),
      description_(std::move(description)),
      activation_(std::make_shared<Activation>(activation)) {}

Tensor detail::FunctionLayer::forward(const Tensor& x) {
  require_not_moved_from();
  return function_(x);
}

namespace nn {

using detail::activation_of, detail::MapOp, detail::text;

namespace {

const char* describe(GeluApproximation approximate) {
  switch (approximate) {
    case GeluApproximation::None:
      return "approximate='none'";
    case GeluApproximation::Tanh:
      return "approximate='tanh'";
  }
  detail::unhandled("GeluApproximation", approximate);
}

}  // namespace

ReLU::ReLU() : FunctionLayer(relu, activation_of(MapOp::Relu)) {}
ReLU6::ReLU6() : FunctionLayer(relu6, activation_of(MapOp::Clamp)) {}
SiLU::SiLU() : FunctionLayer(silu, activation_of(MapOp::Silu)) {}
Hardswish::Hardswish() : FunctionLayer(hardswish, activation_of(MapOp::Hardswish)) {}
Hardsigmoid::Hardsigmoid() : FunctionLayer(hardsigmoid, activation_of(MapOp::Hardsigmoid)) {}
Mish::Mish() : FunctionLayer(mish, activation_of(MapOp::Mish)) {}
Tanh::Tanh() : FunctionLayer(hem::tanh, activation_of(MapOp::Tanh)) {}
Sigmoid::Sigmoid() : FunctionLayer(sigmoid, activation_of(MapOp::Sigmoid)) {}

LeakyReLU::LeakyReLU(double negative_slope)
    : FunctionLayer([=](const Tensor& x) { return leaky_relu(x, negative_slope); },
                    activation_of(MapOp::LeakyRelu, negative_slope), text("negative_slope=", Scalar(negative_slope))),
      negative_slope_(negative_slope) {}

ELU::ELU(double alpha)
    : FunctionLayer([=](const Tensor& x) { return elu(x, alpha); }, activation_of(MapOp::Elu, alpha),
                    text("alpha=", Scalar(alpha))),
      alpha_(alpha) {}

GELU::GELU(GeluApproximation approximate)
    : FunctionLayer([=](const Tensor& x) { return gelu(x, approximate); },
                    activation_of(approximate == GeluApproximation::Tanh ? MapOp::GeluTanh : MapOp::Gelu),
                    describe(approximate)),
      approximate_(approximate) {}

Softplus::Softplus(double beta, double threshold)
    : FunctionLayer([=](const Tensor& x) { return softplus(x, beta, threshold); },
                    text("beta=", Scalar(beta), ", threshold=", Scalar(threshold))),
      beta_(beta),
      threshold_(threshold) {}

PReLU::PReLU(int64_t num_parameters, double init) {
  detail::require(num_parameters > 0, "PReLU: num_parameters must be positive, got ", num_parameters);
  weight_ = &register_parameter("weight", full({num_parameters}, init));
}
Tensor PReLU::forward(const Tensor& x) { return prelu(x, weight()); }
std::string PReLU::extra_repr() const { return text("num_parameters=", weight().numel()); }

Softmax::Softmax(int64_t dim)
    : FunctionLayer([=](const Tensor& x) { return softmax(x, dim); }, text("dim=", dim)), dim_(dim) {}

LogSoftmax::LogSoftmax(int64_t dim)
    : FunctionLayer([=](const Tensor& x) { return log_softmax(x, dim); }, text("dim=", dim)), dim_(dim) {}

Dropout::Dropout(double p) : p_(p) { detail::require(p >= 0 && p <= 1, "Dropout: p must be from 0 to 1, got ", p); }
Tensor Dropout::forward(const Tensor& x) { return dropout(x, p_, is_training()); }
std::string Dropout::extra_repr() const { return text("p=", Scalar(p_), ", inplace=False"); }
Tensor Dropout1d::forward(const Tensor& x) { return dropout1d(x, p(), is_training()); }
Tensor Dropout2d::forward(const Tensor& x) { return dropout2d(x, p(), is_training()); }
Tensor Dropout3d::forward(const Tensor& x) { return dropout3d(x, p(), is_training()); }

StochasticDepth::StochasticDepth(double p, StochasticDepthMode mode) : Dropout(p), depth_mode_(mode) {}
Tensor StochasticDepth::forward(const Tensor& x) { return stochastic_depth(x, p(), mode(), is_training()); }
std::string StochasticDepth::extra_repr() const {
  return text("p=", Scalar(p()), ", mode=", mode() == StochasticDepthMode::Row ? "row" : "batch");
}

}  // namespace nn
}  // namespace hem

#include <hem/nn/activation.hpp>

#include "framework/src/check.hpp"

namespace hem {

detail::FunctionLayer::FunctionLayer(std::function<Tensor(const Tensor&)> function, std::string description)
    : function_(std::move(function)), description_(std::move(description)) {}

namespace nn {

using detail::text;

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

ReLU::ReLU() : FunctionLayer(relu) {}
ReLU6::ReLU6() : FunctionLayer(relu6) {}
SiLU::SiLU() : FunctionLayer(silu) {}
Hardswish::Hardswish() : FunctionLayer(hardswish) {}
Tanh::Tanh() : FunctionLayer(hem::tanh) {}
Sigmoid::Sigmoid() : FunctionLayer(sigmoid) {}

LeakyReLU::LeakyReLU(double negative_slope)
    : FunctionLayer([=](const Tensor& x) { return leaky_relu(x, negative_slope); },
                    text("negative_slope=", Scalar(negative_slope))) {}

ELU::ELU(double alpha) : FunctionLayer([=](const Tensor& x) { return elu(x, alpha); }, text("alpha=", Scalar(alpha))) {}

GELU::GELU(GeluApproximation approximate)
    : FunctionLayer([=](const Tensor& x) { return gelu(x, approximate); }, describe(approximate)) {}

Softmax::Softmax(int64_t dim) : FunctionLayer([=](const Tensor& x) { return softmax(x, dim); }, text("dim=", dim)) {}

LogSoftmax::LogSoftmax(int64_t dim)
    : FunctionLayer([=](const Tensor& x) { return log_softmax(x, dim); }, text("dim=", dim)) {}

Dropout::Dropout(double p) : p_(p) { detail::require(p >= 0 && p <= 1, "Dropout: p must be from 0 to 1, got ", p); }
Tensor Dropout::forward(const Tensor& x) { return dropout(x, p_, is_training()); }
std::string Dropout::extra_repr() const { return text("p=", Scalar(p_), ", inplace=False"); }
Tensor Dropout2d::forward(const Tensor& x) { return dropout2d(x, p(), is_training()); }

}  // namespace nn
}  // namespace hem

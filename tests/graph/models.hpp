#pragma once

#include "tests/support/support.hpp"

namespace test {

inline hem::Tensor noise(const hem::Shape& shape) { return hem::randn(shape, on_device()); }

// Multiplies by a parameter, in a loop of its own.
class OwnScale : public hem::nn::Layer {
 public:
  explicit OwnScale(double factor) : factor_(register_parameter("factor", hem::full({}, factor))) {}

  hem::Tensor forward(const hem::Tensor& x) override {
    const hem::Tensor y = hem::empty_like(x);
    const float factor = *factor_.data<float>();
    float* out = y.mutable_data<float>();
    for (const float value : x.elements<float>()) *out++ = value * factor;
    return hem::record("scale", y, {.inputs = {x, factor_}, .saved = {x, factor_}},
                       [](const hem::Tensor& grad, const hem::Context& context) {
                         return hem::Gradients{grad * context.saved(1), (grad * context.saved(0)).sum()};
                       });
  }

 private:
  hem::Tensor factor_;
};

}  // namespace test

#pragma once

#include "framework/src/backend.hpp"

namespace hem::detail::cuda {

// An Epilogue as a kernel applies it, to one sum at a time.
template <class T>
class Finish {
 public:
  explicit Finish(const Epilogue& epilogue) : bias_(epilogue.bias.data<T>()), residual_(epilogue.residual.data<T>()) {
    if (!epilogue.activation) return;
    activation_ = epilogue.activation->forward;
    parameter_ = static_cast<T>(epilogue.activation->parameter);
    upper_ = static_cast<T>(epilogue.activation->upper);
  }

  bool does_nothing() const { return bias_ == nullptr && residual_ == nullptr && activation_ == MapOp::Identity; }

  // `element` is the sum's place in the channels-last result.
  HEM_PORTABLE T operator()(T sum, int64_t channel, int64_t element) const {
    if (bias_ != nullptr) sum += bias_[channel];
    if (residual_ != nullptr) sum += residual_[element];
    if (activation_ == MapOp::Identity) return sum;
    return activation_ == MapOp::Relu ? formula::relu_gate(sum, sum) : activated(activation_, sum, parameter_, upper_);
  }

 private:
  // Inlined, all the formulas would be compiled again for each of a thread's sums.
  [[gnu::noinline]] HEM_PORTABLE static T activated(MapOp op, T value, T parameter, T upper) {
    const T operands[max_operands] = {value, parameter, upper};
    with_formula<T>(
        op, [&](const auto& formula) { value = evaluate<T>(formula, [&](int operand) { return operands[operand]; }); });
    return value;
  }

  const T* bias_;
  const T* residual_;
  MapOp activation_ = MapOp::Identity;
  T parameter_ = 0;
  T upper_ = 0;
};

}  // namespace hem::detail::cuda

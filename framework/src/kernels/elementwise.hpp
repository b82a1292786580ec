#pragma once

#include "framework/src/kernels/functions.hpp"

namespace hem::detail {

// The elementwise ops. A `Backward` op takes the upstream gradient first. Then come the forward op's operands, or its
// output where that is noted.
enum class MapOp : std::uint8_t {
  Identity,
  Add,
  Subtract,
  Multiply,
  Negate,
  Abs,
  Sign,
  Power,
  Maximum,
  Minimum,
  Clamp,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Where,
  Relu,
  // From here on, for floating-point types only.
  Divide,
  Product,  // of three factors
  Lerp,
  Floor,
  Round,
  Sqrt,
  SqrtBackward,  // takes the output
  Square,
  Cube,
  Reciprocal,
  ReciprocalSqrt,
  ReciprocalSquare,
  Exp,
  Log,
  Log1p,
  Sin,
  Cos,
  Atan,
  Erf,
  AbsBackward,
  ClampBackward,     // a bound of NaN stands for none
  ExtremumBackward,  // takes the input of a max or min over axes, and then its output
  ReluBackward,      // takes the output
  Relu6Backward,     // takes the output
  LeakyRelu,
  LeakyReluBackward,
  Elu,
  EluBackward,
  Gelu,
  GeluBackward,
  GeluTanh,
  GeluTanhBackward,
  Silu,
  SiluBackward,
  Hardswish,
  HardswishBackward,
  Hardsigmoid,
  HardsigmoidBackward,
  Mish,
  MishBackward,
  Softplus,
  SoftplusBackward,
  LogSigmoid,
  LogSigmoidBackward,
  Tanh,
  TanhBackward,  // takes the output
  Sigmoid,
  SigmoidBackward,  // takes the output
  // The losses take an input and a target, and their Backward ops give the input's gradient.
  SquaredError,
  SquaredErrorBackward,
  SmoothL1,  // and beta, which is 0 for the plain L1 loss
  SmoothL1Backward,
  LogisticLoss,  // and the weight of a positive target
  LogisticLossBackward,
  BinaryCrossEntropy,
  BinaryCrossEntropyBackward,
};

inline constexpr int max_operands = 4;

namespace formula {

// The tanh approximation of GELU is x * sigmoid(linear * x + cubic * x^3). Beyond `reach`, its slope is 0 or 1.
inline constexpr double gelu_linear = 1.5957691216057308;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;
inline constexpr double gelu_reach = 30;

// PyTorch's bounds for the binary cross-entropy: on a logarithm, and on the denominator of the gradient.
inline constexpr double bce_least_log = -100;
inline constexpr float bce_least_variance = 1e-12F;

// Calls `body` with the formula of `op`, a function of one to four values of type V.
template <class V, class Body>
HEM_PORTABLE void with_formula(MapOp op, const Body& body) {
  // The formulas that go through here are generic lambdas, so that they are not compiled for integers at all.
  const auto real_only = [&]([[maybe_unused]] const auto& formula) {
    if constexpr (std::is_integral_v<V>) {
      unhandled("MapOp for integers", op);
    } else {
      body(formula);
    }
  };
  switch (op) {
    case MapOp::Identity:
      return body([](V a) { return a; });
    case MapOp::Add:
      return body([](V a, V b) { return V(wrapping(a) + wrapping(b)); });
    case MapOp::Subtract:
      return body([](V a, V b) { return V(wrapping(a) - wrapping(b)); });
    case MapOp::Multiply:
      return body([](V a, V b) { return V(wrapping(a) * wrapping(b)); });
    case MapOp::Negate:
      return body([](V a) { return V(wrapping(a) * wrapping(V(-1))); });
    case MapOp::Abs:
      return body([](V a) { return magnitude(a); });
    case MapOp::Sign:
      return body([](V a) { return select(a > V(0), V(1), select(a < V(0), V(-1), V(0))); });
    case MapOp::Power:
      return body([](V a, V b) { return power(a, b); });
    case MapOp::Maximum:
      return body([](V a, V b) { return maximum(a, b); });
    case MapOp::Minimum:
      return body([](V a, V b) { return minimum(a, b); });
    case MapOp::Clamp:
      return body([](V a, V low, V high) { return clamped(a, low, high); });
    case MapOp::Equal:
      return body([](V a, V b) { return select(a == b, V(1), V(0)); });
    case MapOp::NotEqual:  // xsimd 8.1's != is false for NaN
      return body([](V a, V b) { return select(a == b, V(0), V(1)); });
    case MapOp::Less:
      return body([](V a, V b) { return select(a < b, V(1), V(0)); });
    case MapOp::LessEqual:
      return body([](V a, V b) { return select(a <= b, V(1), V(0)); });
    case MapOp::Where:
      return body([](V condition, V a, V b) { return select(condition == V(0), b, a); });
    case MapOp::Relu:
      return body([](V a) { return relu_gate(a, a); });
    case MapOp::Divide:
      return real_only([](auto a, auto b) { return a / b; });
    case MapOp::Product:
      return real_only([](auto a, auto b, auto c) { return a * b * c; });
    case MapOp::Lerp:  // from the nearer end, so that both ends are exact
      return real_only([](auto start, auto end, auto weight) {
        const auto is_near_start = abs(weight) < V(0.5);
        return select(is_near_start, start, end) + select(is_near_start, weight, weight - V(1)) * (end - start);
      });
    case MapOp::Floor:
      return real_only([](auto x) { return floor(x); });
    case MapOp::Round:
      return real_only([](auto x) { return nearbyint(x); });
    case MapOp::Sqrt:
      return real_only([](auto x) { return sqrt(x); });
    case MapOp::SqrtBackward:
      return real_only([](auto grad, auto y) { return grad / (y + y); });
    case MapOp::Square:
      return real_only([](auto x) { return x * x; });
    case MapOp::Cube:
      return real_only([](auto x) { return x * x * x; });
    case MapOp::Reciprocal:
      return real_only([](auto x) { return V(1) / x; });
    case MapOp::ReciprocalSqrt:
      return real_only([](auto x) { return V(1) / sqrt(x); });
    case MapOp::ReciprocalSquare:
      return real_only([](auto x) { return V(1) / (x * x); });
    case MapOp::Exp:
      return real_only([](auto x) { return exponential(x); });
    case MapOp::Log:
      return real_only([](auto x) { return logarithm(x); });
    case MapOp::Log1p:
      return real_only([](auto x) { return logarithm_of_one_plus(x); });
    case MapOp::Sin:
      return real_only([](auto x) { return wave<Wave::Sine>(x); });
    case MapOp::Cos:
      return real_only([](auto x) { return wave<Wave::Cosine>(x); });
    case MapOp::Atan:
      return real_only([](auto x) { return keeping_nan(x, atan(x)); });
    case MapOp::Erf:
      return real_only([](auto x) { return keeping_nan(x, error_function(x)); });
    case MapOp::AbsBackward:
      return real_only([](auto grad, auto x) { return select(x > V(0), grad, select(x < V(0), -grad, V(0))); });
    case MapOp::ClampBackward:
      return real_only([](auto grad, auto x, auto low, auto high) {
        return select(x <= low, V(0), select(x >= high, V(0), select(is_number(x), grad, V(0))));
      });
    case MapOp::ExtremumBackward:  // a NaN wins, but is not equal to itself
      return real_only(
          [](auto grad, auto x, auto y) { return select(is_number(x), select(x == y, grad, V(0)), grad); });
    case MapOp::ReluBackward:
      return real_only([](auto grad, auto y) { return relu_gate(y, grad); });
    case MapOp::Relu6Backward:
      return real_only([](auto grad, auto y) { return select(y >= V(6), V(0), relu_gate(y, grad)); });
    case MapOp::LeakyRelu:
      return real_only([](auto x, auto slope) { return select(x > V(0), x, x * slope); });
    case MapOp::LeakyReluBackward:
      return real_only([](auto grad, auto x, auto slope) { return select(x > V(0), grad, grad * slope); });
    case MapOp::Elu:
      return real_only([](auto x, auto alpha) { return select(x <= V(0), alpha * decay_minus_one(x), x); });
    case MapOp::EluBackward:
      return real_only([](auto grad, auto x, auto alpha) { return select(x <= V(0), grad * alpha * decay(x), grad); });
    case MapOp::Gelu:
      return real_only([](auto x) { return x * normal_cdf(x, decay(V(-0.5) * x * x)); });
    case MapOp::GeluBackward:
      return real_only([](auto grad, auto x) {
        const V bell = decay(V(-0.5) * x * x);
        return grad * (normal_cdf(x, bell) + x * V(0.39894228040143268) * bell);
      });
    case MapOp::GeluTanh:
      return real_only([](auto x) { return x * sigmoid(x * (V(gelu_linear) + V(gelu_cubic) * x * x)); });
    case MapOp::GeluTanhBackward:
      return real_only([](auto grad, auto x) {
        const V near = clamped(x, V(-gelu_reach), V(gelu_reach));
        const V cubic = V(gelu_cubic) * near * near;
        const V gate = sigmoid(near * (V(gelu_linear) + cubic));
        return grad * gate * (V(1) + near * (V(1) - gate) * (V(gelu_linear) + V(3) * cubic));
      });
    case MapOp::Silu:
      return real_only([](auto x) { return x * sigmoid(x); });
    case MapOp::SiluBackward:
      return real_only([](auto grad, auto x) {
        const V gate = sigmoid(x);
        return grad * gate * (V(1) + x * (V(1) - gate));
      });
    case MapOp::Hardswish:
      return real_only([](auto x) { return x * clamped(x + V(3), V(0), V(6)) / V(6); });
    case MapOp::HardswishBackward:
      return real_only([](auto grad, auto x) {
        return select(x <= V(-3), V(0), select(x >= V(3), grad, grad * (x / V(3) + V(0.5))));
      });
    case MapOp::Hardsigmoid:
      return real_only([](auto x) { return clamped(x + V(3), V(0), V(6)) / V(6); });
    case MapOp::HardsigmoidBackward:
      return real_only([](auto grad, auto x) { return select(abs(x) < V(3), grad * V(1.0 / 6), V(0)); });
    case MapOp::Mish:
      return real_only([](auto x) { return x * MishGate(x).value(); });
    case MapOp::MishBackward:
      return real_only([](auto grad, auto x) {
        const MishGate gate(x);
        return grad * (gate.value() + x * gate.slope());
      });
    case MapOp::Softplus:
      return real_only([](auto x, auto beta, auto threshold) {
        const V scaled = x * beta;
        return select(scaled > threshold, x, (at_least(scaled, V(0)) + log_one_plus(decay(-abs(scaled)))) / beta);
      });
    case MapOp::SoftplusBackward:
      return real_only([](auto grad, auto x, auto beta, auto threshold) {
        return select(x * beta > threshold, grad, grad * sigmoid(x * beta));
      });
    case MapOp::LogSigmoid:
      return real_only([](auto x) { return at_most(x, V(0)) - log_one_plus(decay(-abs(x))); });
    case MapOp::LogSigmoidBackward:
      return real_only([](auto grad, auto x) { return grad * sigmoid(-x); });
    case MapOp::Tanh:
      return real_only([](auto x) { return hyperbolic_tangent(x); });
    case MapOp::TanhBackward:
      return real_only([](auto grad, auto y) { return grad * (V(1) - y * y); });
    case MapOp::Sigmoid:
      return real_only([](auto x) { return sigmoid(x); });
    case MapOp::SigmoidBackward:
      return real_only([](auto grad, auto y) { return grad * (V(1) - y) * y; });
    case MapOp::SquaredError:
      return real_only([](auto x, auto target) { return (x - target) * (x - target); });
    case MapOp::SquaredErrorBackward:
      return real_only([](auto grad, auto x, auto target) { return V(2) * (x - target) * grad; });
    case MapOp::SmoothL1:
      return real_only([](auto x, auto target, auto beta) {
        const V distance = abs(x - target);
        return select(distance < beta, V(0.5) * distance * distance / beta, distance - V(0.5) * beta);
      });
    case MapOp::SmoothL1Backward:
      return real_only([](auto grad, auto x, auto target, auto beta) {
        const V error = x - target;
        return select(error > beta, grad, select(error < -beta, -grad, select(beta > V(0), grad * error / beta, V(0))));
      });
    case MapOp::LogisticLoss:
      return real_only([](auto x, auto target, auto weight) {
        const V bend = log_one_plus(decay(-abs(x)));
        return (V(1) - target) * (at_least(x, V(0)) + bend) + weight * target * (at_least(-x, V(0)) + bend);
      });
    case MapOp::LogisticLossBackward:
      return real_only([](auto grad, auto x, auto target, auto weight) {
        // The sigmoids of x and -x share their exponential and their denominator.
        const V small = decay(-abs(x));
        const V up = (V(1) - target) * select(x < V(0), small, V(1));
        const V down = weight * target * select(x < V(0), V(1), small);
        return grad * (up - down) / (V(1) + small);
      });
    case MapOp::BinaryCrossEntropy:
      return real_only([](auto x, auto target) {
        return (target - V(1)) * at_least(logarithm_of_one_plus(-x), V(bce_least_log)) -
               target * at_least(logarithm(x), V(bce_least_log));
      });
    case MapOp::BinaryCrossEntropyBackward:
      return real_only([](auto grad, auto x, auto target) {
        return grad * (x - target) / at_least((V(1) - x) * x, V(bce_least_variance));
      });
  }
  unhandled("MapOp", op);
}

template <class V, class Formula>
inline constexpr int operand_count = std::is_invocable_v<Formula, V>         ? 1
                                     : std::is_invocable_v<Formula, V, V>    ? 2
                                     : std::is_invocable_v<Formula, V, V, V> ? 3
                                                                             : 4;

// Applies a formula to as many of `operand(0)` to `operand(3)` as it takes.
template <class V, class Formula, class Load>
HEM_PORTABLE V evaluate(const Formula& formula, const Load& operand) {
  if constexpr (operand_count<V, Formula> == 1) {
    return formula(operand(0));
  } else if constexpr (operand_count<V, Formula> == 2) {
    return formula(operand(0), operand(1));
  } else if constexpr (operand_count<V, Formula> == 3) {
    return formula(operand(0), operand(1), operand(2));
  } else {
    return formula(operand(0), operand(1), operand(2), operand(3));
  }
}

}  // namespace formula

using formula::evaluate, formula::operand_count, formula::Rectifier, formula::with_formula, formula::wrapping;

}  // namespace hem::detail

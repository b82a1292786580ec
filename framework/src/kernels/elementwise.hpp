#pragma once

#include <cmath>
#include <type_traits>

#include "framework/src/kernels/portable.hpp"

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
  Sqrt,
  Exp,
  Log,
  Erf,
  ReluBackward,   // takes the output
  Relu6Backward,  // takes the output
  LeakyRelu,
  LeakyReluBackward,
  Elu,
  EluBackward,
  Gelu,
  GeluBackward,
  Silu,
  SiluBackward,
  Hardswish,
  HardswishBackward,
  LogSigmoid,
  LogSigmoidBackward,
  Tanh,
  TanhBackward,  // takes the output
  Sigmoid,
  SigmoidBackward,  // takes the output
};

inline constexpr int max_operands = 3;

// Each formula is written once for a type V, which is a number or an xsimd vector. The vector forms of `exp`, `select`
// and the rest are found by argument-dependent lookup.
namespace formula {

using std::abs, std::erf, std::exp, std::expm1, std::log, std::log1p, std::sqrt, std::tanh;

template <class T>
  requires std::is_arithmetic_v<T>
HEM_PORTABLE T select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

// Makes an integer unsigned, so that arithmetic on it wraps around on overflow, as in PyTorch.
template <class V>
HEM_PORTABLE auto wrapping(V value) {
  if constexpr (std::is_integral_v<V>) {
    return static_cast<std::uint64_t>(value);
  } else {
    return value;
  }
}

// `value` where `gate` is positive, and 0 elsewhere. It tests with `<=`, so that a NaN gate lets the value through.
template <class V>
HEM_PORTABLE V relu_gate(V gate, V value) {
  return select(gate <= V(0), V(0), value);
}

// `result`, or NaN where `input` is NaN. xsimd's max, min and some of its functions would lose the NaN.
template <class V>
HEM_PORTABLE V keeping_nan(V input, V result) {
  return select(input == input, result, input);  // NOLINT(misc-redundant-expression)
}

template <class V>
HEM_PORTABLE V maximum(V a, V b) {
  return keeping_nan(b, select(a < b, b, a));
}

template <class V>
HEM_PORTABLE V minimum(V a, V b) {
  return keeping_nan(b, select(b < a, b, a));
}

template <class V>
HEM_PORTABLE V magnitude(V a) {
  if constexpr (std::is_integral_v<V>) {
    return a < 0 ? V(0 - wrapping(a)) : a;
  } else {
    return abs(a);
  }
}

template <class V>
HEM_PORTABLE V power(V base, V exponent) {
  if constexpr (std::is_integral_v<V>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    std::uint64_t result = 1;
    for (auto factor = wrapping(base), bits = wrapping(exponent); bits != 0; bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return V(result);
  } else if constexpr (std::is_arithmetic_v<V>) {
    return std::pow(base, exponent);
  } else {
    // xsimd's pow is exp(y log x), which is neither exact for whole powers nor right at zero.
    typename V::value_type bases[V::size];
    typename V::value_type exponents[V::size];
    base.store_unaligned(bases);
    exponent.store_unaligned(exponents);
    for (std::size_t lane = 0; lane < V::size; ++lane) bases[lane] = std::pow(bases[lane], exponents[lane]);
    return V::load_unaligned(bases);
  }
}

template <class V>
concept FloatVector = std::is_same_v<typename V::value_type, float>;

// Horner's rule, from the constant term up.
template <class V, class... Higher>
HEM_PORTABLE V polynomial(V x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return V(constant);
  } else {
    return fma(polynomial(x, higher...), x, V(constant));
  }
}

// 2^n for a whole n from -126 to 127. Adding 1.5 * 2^23 + 127 leaves the biased exponent in the lowest bits of the
// float, and the shift moves it into the exponent field.
template <FloatVector V>
V power_of_two(V n) {
  return __builtin_bit_cast(V, __builtin_bit_cast(decltype(to_int(n)), n + V(0x1.8p23F + 127)) << 23);
}

template <class V>
HEM_PORTABLE V exponential(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return exp(x);
  } else if constexpr (FloatVector<V>) {
    // With x = n ln 2 + r, exp(x) is 2^n times a polynomial in the small r. Adding and subtracting 1.5 * 2^23 rounds to
    // a whole number. 2^n is applied as two factors, since it could overflow or underflow where the result does not.
    const V bounded = select(x < V(-105), V(-105), select(x > V(89), V(89), x));
    const V rounder(0x1.8p23F);
    const V n = fma(bounded, V(1.44269504F), rounder) - rounder;
    const V half = fma(n, V(0.5F), rounder) - rounder;
    const V r = fma(n, V(2.12194440e-4F), fma(n, V(-0.693359375F), bounded));
    return polynomial(r, 1, 1.0F, 0.499999934F, 0.166665205F, 0.0416683899F, 0.00836873837F, 0.001381457F) *
           power_of_two(half) * power_of_two(n - half);
  } else {
    // xsimd's exp overflows and underflows too early, so for a large |x| this squares exp(x / 2).
    const auto far = abs(x) > V(700);
    const V root = exp(select(far, x * V(0.5), x));
    return keeping_nan(x, select(far, root * root, root));
  }
}

template <class V>
HEM_PORTABLE V sigmoid(V x) {
  const V small = exponential(-abs(x));
  return select(x < V(0), small, V(1)) / (V(1) + small);
}

template <class V>
HEM_PORTABLE V error_function(V x) {
  return erf(minimum(maximum(x, V(-6)), V(6)));
}

// The standard normal distribution function. `bell` is exp(-x * x / 2), which GELU's derivative needs too.
template <class V>
HEM_PORTABLE V normal_cdf(V x, [[maybe_unused]] V bell) {
  if constexpr (FloatVector<V>) {
    // The tail's mass divided by `bell` is fitted by a minimax polynomial in t, to within 2e-7. That takes a third of
    // the time of erf.
    const V t = V(1) / fma(abs(x), V(0.3F), V(1));
    const V tail = bell * t *
                   polynomial(t, 0.119632011F, 0.120712079F, 0.100176307F, 0.127690572F, -0.0520317251F, 0.204554272F,
                              -0.156156978F, 0.0354233803F);
    return select(x < V(0), tail, V(1) - tail);
  } else {
    return V(0.5) * (V(1) + error_function(x * V(0.70710678118654752)));
  }
}

// Calls `body` with the formula of `op`, a function of one to three values of type V.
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
    case MapOp::Power:
      return body([](V a, V b) { return power(a, b); });
    case MapOp::Maximum:
      return body([](V a, V b) { return maximum(a, b); });
    case MapOp::Minimum:
      return body([](V a, V b) { return minimum(a, b); });
    case MapOp::Clamp:
      return body([](V a, V low, V high) { return minimum(maximum(a, low), high); });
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
    case MapOp::Sqrt:
      return real_only([](auto x) { return sqrt(x); });
    case MapOp::Exp:
      return real_only([](auto x) { return exponential(x); });
    case MapOp::Log:
      return real_only([](auto x) { return keeping_nan(x, log(x)); });
    case MapOp::Erf:
      return real_only([](auto x) { return keeping_nan(x, error_function(x)); });
    case MapOp::ReluBackward:
      return real_only([](auto grad, auto y) { return relu_gate(y, grad); });
    case MapOp::Relu6Backward:
      return real_only([](auto grad, auto y) { return select(y >= V(6), V(0), relu_gate(y, grad)); });
    case MapOp::LeakyRelu:
      return real_only([](auto x, auto slope) { return select(x > V(0), x, x * slope); });
    case MapOp::LeakyReluBackward:
      return real_only([](auto grad, auto x, auto slope) { return select(x > V(0), grad, grad * slope); });
    case MapOp::Elu:
      return real_only([](auto x, auto alpha) { return select(x <= V(0), alpha * expm1(maximum(x, V(-40))), x); });
    case MapOp::EluBackward:
      return real_only(
          [](auto grad, auto x, auto alpha) { return select(x <= V(0), grad * alpha * exponential(x), grad); });
    case MapOp::Gelu:
      return real_only([](auto x) { return x * normal_cdf(x, exponential(V(-0.5) * x * x)); });
    case MapOp::GeluBackward:
      return real_only([](auto grad, auto x) {
        const V bell = exponential(V(-0.5) * x * x);
        return grad * (normal_cdf(x, bell) + x * V(0.39894228040143268) * bell);
      });
    case MapOp::Silu:
      return real_only([](auto x) { return x * sigmoid(x); });
    case MapOp::SiluBackward:
      return real_only([](auto grad, auto x) {
        const V gate = sigmoid(x);
        return grad * gate * (V(1) + x * (V(1) - gate));
      });
    case MapOp::Hardswish:
      return real_only([](auto x) { return x * minimum(maximum(x + V(3), V(0)), V(6)) / V(6); });
    case MapOp::HardswishBackward:
      return real_only([](auto grad, auto x) {
        return select(x <= V(-3), V(0), select(x >= V(3), grad, grad * (x / V(3) + V(0.5))));
      });
    case MapOp::LogSigmoid:
      return real_only([](auto x) { return minimum(x, V(0)) - log1p(exponential(-abs(x))); });
    case MapOp::LogSigmoidBackward:
      return real_only([](auto grad, auto x) { return grad * sigmoid(-x); });
    case MapOp::Tanh:
      return real_only([](auto x) { return keeping_nan(x, tanh(x)); });
    case MapOp::TanhBackward:
      return real_only([](auto grad, auto y) { return grad * (V(1) - y * y); });
    case MapOp::Sigmoid:
      return real_only([](auto x) { return sigmoid(x); });
    case MapOp::SigmoidBackward:
      return real_only([](auto grad, auto y) { return grad * (V(1) - y) * y; });
  }
  unhandled("MapOp", op);
}

// Applies a formula to as many of `operand(0)`, `operand(1)` and `operand(2)` as it takes.
template <class V, class Formula, class Load>
HEM_PORTABLE V evaluate(const Formula& formula, const Load& operand) {
  if constexpr (std::is_invocable_v<Formula, V>) {
    return formula(operand(0));
  } else if constexpr (std::is_invocable_v<Formula, V, V>) {
    return formula(operand(0), operand(1));
  } else {
    return formula(operand(0), operand(1), operand(2));
  }
}

}  // namespace formula

using formula::evaluate, formula::relu_gate, formula::with_formula, formula::wrapping;

}  // namespace hem::detail

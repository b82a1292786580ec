#pragma once

#include <cmath>
#include <initializer_list>
#include <type_traits>

#include "framework/src/kernels/portable.hpp"

// The functions that the elementwise formulas are made of. Each is written once for a type V, which is a number or an
// xsimd vector. The vector forms of `exp`, `select` and the rest are found by argument-dependent lookup.
namespace hem::detail::formula {

using std::abs, std::atan, std::erf, std::exp, std::expm1, std::floor, std::log, std::log1p, std::nearbyint, std::sqrt,
    std::tanh;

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

// False for NaN. xsimd 8.1's != is false for NaN too, so this is the test to use.
template <class V>
HEM_PORTABLE auto is_number(V x) {
  return x == x;  // NOLINT(misc-redundant-expression)
}

// `result`, or NaN where `input` is NaN. xsimd's max, min and some of its functions would lose the NaN.
template <class V>
HEM_PORTABLE V keeping_nan(V input, V result) {
  return select(is_number(input), result, input);
}

// These keep a NaN in `x`, and ignore one in `bound`. On the vectors' own registers, the conditional operator compiles
// to a single instruction.
template <class V>
HEM_PORTABLE V at_least(V x, V bound) {
  if constexpr (std::is_arithmetic_v<V>) {
    return x < bound ? bound : x;
  } else {
    return x.data < bound.data ? bound.data : x.data;
  }
}

template <class V>
HEM_PORTABLE V at_most(V x, V bound) {
  if constexpr (std::is_arithmetic_v<V>) {
    return bound < x ? bound : x;
  } else {
    return bound.data < x.data ? bound.data : x.data;
  }
}

template <class V>
HEM_PORTABLE V clamped(V x, V low, V high) {
  return at_most(at_least(x, low), high);
}

// ReLU or ReLU6 inside another kernel.
struct Rectifier {
  template <class V>
  HEM_PORTABLE V operator()(V x) const {
    return applies ? at_most(relu_gate(x, x), V(ceiling)) : x;
  }
  template <class V>
  HEM_PORTABLE V backward(V grad, V x) const {
    return applies ? select(x >= V(ceiling), V(0), relu_gate(x, grad)) : grad;
  }

  bool applies = false;
  float ceiling = NAN;  // for none
};

template <class V>
HEM_PORTABLE V maximum(V a, V b) {
  return keeping_nan(b, at_least(a, b));
}

template <class V>
HEM_PORTABLE V minimum(V a, V b) {
  return keeping_nan(b, at_most(a, b));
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
concept FloatVector = std::is_same_v<typename V::value_type, float>;

// Horner's rule, from the constant term up.
template <class V, class... Higher>
HEM_PORTABLE V polynomial(V x, typename V::value_type constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return V(constant);
  } else {
    return fma(polynomial(x, higher...), x, V(constant));
  }
}

// The bits of a vector's lanes as integers.
template <class V>
auto lane_bits(V x) {
  return __builtin_bit_cast(decltype(to_int(x)), x);
}

// Adding this to a number of less than half its size rounds that to a whole number, which the lowest bits then hold.
template <class V>
V rounder() {
  return FloatVector<V> ? V(0x1.8p23F) : V(0x1.8p52F);
}

// 2^n for a whole n that gives a normal number. The shift moves the biased exponent into the exponent field.
template <class V>
V power_of_two(V n) {
  constexpr int bias = FloatVector<V> ? 127 : 1023;
  constexpr int fraction_bits = FloatVector<V> ? 23 : 52;
  return __builtin_bit_cast(V, lane_bits(n + (rounder<V>() + V(bias))) << fraction_bits);
}

// exp(x) = 2^n * (1 + r * slope), where x = n ln 2 + r for a whole n. `slope` is a polynomial in the small r: a minimax
// one for floats, and Taylor's for doubles. ln 2 is subtracted in two parts, of which the first is exact.
template <class V>
struct ExpParts {
  explicit ExpParts(V x) : n(fma(x, V(1.4426950408889634), rounder<V>()) - rounder<V>()) {
    if constexpr (FloatVector<V>) {
      r = fma(n, V(2.12194440e-4F), fma(n, V(-0.693359375F), x));
      slope = polynomial(r, 1.0F, 0.499999934F, 0.166665205F, 0.0416683899F, 0.00836873837F, 0.001381457F);
    } else {
      r = fma(n, V(-1.90821492927058770002e-10), fma(n, V(-6.93147180369123816490e-01), x));
      slope = polynomial(r, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                         1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
    }
  }

  V significand() const { return fma(r, slope, V(1)); }

  V n;
  V r;
  V slope;
};

// exp(x) is 0 below the first, and infinite above the second.
template <class V>
inline constexpr int exp_underflow = FloatVector<V> ? -104 : -746;
template <class V>
inline constexpr int exp_overflow = FloatVector<V> ? 89 : 710;

template <class V>
HEM_PORTABLE V exponential(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return exp(x);
  } else {
    // 2^n is applied as two factors, since it could overflow or underflow where the result does not. Lanes that would
    // underflow to 0 work on 0 instead, since an underflow takes some CPUs a hundred cycles.
    const auto vanishes = x < V(exp_underflow<V>);
    const ExpParts parts(select(vanishes, V(0), at_most(x, V(exp_overflow<V>))));
    const V half = fma(parts.n, V(0.5), rounder<V>()) - rounder<V>();
    return select(vanishes, V(0), parts.significand() * power_of_two(half) * power_of_two(parts.n - half));
  }
}

// exp(x) for x <= 0, which takes fewer steps. A positive x gives nonsense.
template <class V>
HEM_PORTABLE V decay(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return exp(x);
  } else {
    const auto vanishes = x < V(exp_underflow<V>);
    const ExpParts parts(select(vanishes, V(0), x));
    return parts.significand() * power_of_two(parts.n + V(64)) * select(vanishes, V(0), V(0x1p-64F));
  }
}

// exp(x) - 1 for x <= 0, accurate near 0 too.
template <class V>
HEM_PORTABLE V decay_minus_one(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return expm1(x);
  } else {
    const ExpParts parts(at_least(x, V(-40)));
    const V scale = power_of_two(parts.n);
    return fma(scale, parts.r * parts.slope, scale - V(1));
  }
}

template <class V>
HEM_PORTABLE V hyperbolic_tangent(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return tanh(x);
  } else {
    const V below_one = decay_minus_one(V(-2) * abs(x));
    return abs(below_one / (below_one + V(2))) | (x & V(-0.0));
  }
}

// log(1 + x) for x from 0 to 1. This and the logarithms below use the series 2 (s + s^3 / 3 + s^5 / 5 + ...), where s
// is x / (x + 2).
template <class V>
HEM_PORTABLE V log_one_plus(V x) {
  if constexpr (FloatVector<V>) {
    const V s = x / (x + V(2));
    return s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
  } else {
    return keeping_nan(x, log1p(x));
  }
}

// x = 2^n * (1 + rest), with 1 + rest between the square roots of 1/2 and of 2, for a positive and finite x.
template <FloatVector V>
struct LogParts {
  explicit LogParts(V x) {
    using Bits = decltype(lane_bits(x));
    const auto is_subnormal = x < V(0x1p-126F);
    const Bits bits = lane_bits(select(is_subnormal, x * V(0x1p24F), x));
    const Bits exponent = (bits - lane_bits(V(0.70710678F))) >> 23;
    n = to_float(exponent) - select(is_subnormal, V(24), V(0));
    rest = __builtin_bit_cast(V, bits - (exponent << 23)) - V(1);
  }

  V n;
  V rest;
};

template <class V>
HEM_PORTABLE V logarithm(V x) {
  if constexpr (FloatVector<V>) {
    const LogParts parts(x);
    const V s = parts.rest / (parts.rest + V(2));
    // 2 s = rest - s * rest. In that form the largest term is exact.
    const V small = s * fma(s * s, polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9), -parts.rest);
    const V found = fma(parts.n, V(0.693359375F), parts.rest + fma(parts.n, V(-2.12194440e-4F), small));
    return select(x > V(0), select(x < V(INFINITY), found, x), select(x == V(0), V(-INFINITY), V(NAN)));
  } else {
    return keeping_nan(x, log(x));
  }
}

// log(1 + x) for any x. The quotient makes up for what rounding the sum has lost.
template <class V>
HEM_PORTABLE V logarithm_of_one_plus(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return log1p(x);
  } else {
    const V sum = V(1) + x;
    return select(sum == V(1), x, logarithm(sum) * select(x > V(1), V(1), x / (sum - V(1))));
  }
}

// The values are the quarter turns by which each is ahead of the sine.
enum class Wave : std::uint8_t { Sine, Cosine };

template <Wave Kind, class V>
HEM_PORTABLE V wave(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return Kind == Wave::Sine ? std::sin(x) : std::cos(x);
  } else {
    // Floats below `reach` are n quarter turns and a small r. Pi / 2 is subtracted in parts with so few digits that
    // their products with n are exact. The other lanes are left to the standard library.
    constexpr float reach = FloatVector<V> ? 0x1p15F : 0;
    V result(0);
    if constexpr (FloatVector<V>) {
      const V n = fma(x, V(0.63661977F), rounder<V>()) - rounder<V>();
      V r = x;
      for (const float part : {0x1.92p0F, 0x1.fbp-12F, 0x1.51p-22F, 0x1.0b4612p-34F}) r = fma(n, V(-part), r);
      const V sine = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
      const V cosine = polynomial(r * r, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
      const V turns = (n + V(static_cast<float>(Kind))) * V(0.25F);
      const V phase = turns - ((turns + rounder<V>()) - rounder<V>());
      result =
          select(abs(phase) == V(0.25F), select(phase < V(0), -cosine, cosine), select(phase == V(0), sine, -sine));
      if (all(abs(x) < V(reach))) return result;
    }
    typename V::value_type angles[V::size], results[V::size];
    x.store_unaligned(angles);
    result.store_unaligned(results);
    for (std::size_t lane = 0; lane < V::size; ++lane) {
      if (!(abs(angles[lane]) < reach)) results[lane] = wave<Kind>(angles[lane]);
    }
    return V::load_unaligned(results);
  }
}

// |base|^exponent for floats, where both are finite and the base is not 0. The logarithm and its product with the
// exponent are formed in double, so the result is rounded from far more digits than it has, and whole powers are exact.
template <template <class, class> class Batch, class Architecture>
Batch<float, Architecture> power_in_double(Batch<float, Architecture> base, Batch<float, Architecture> exponent) {
  using V = Batch<float, Architecture>;
  using Wide = Batch<double, Architecture>;
  struct Halves {
    Wide of[2];
  };
  // xsimd 8.1 does not convert between widths, but the compiler vectorises these loops.
  const auto widened = [](V x) {
    float floats[V::size];
    double doubles[V::size];
    x.store_unaligned(floats);
    for (std::size_t lane = 0; lane < V::size; ++lane) doubles[lane] = floats[lane];
    return Halves{Wide::load_unaligned(doubles), Wide::load_unaligned(doubles + Wide::size)};
  };
  const LogParts parts(abs(base));
  const Halves n = widened(parts.n), rest = widened(parts.rest), y = widened(exponent);
  double powers[V::size];
  for (int half = 0; half < 2; ++half) {
    const Wide s = rest.of[half] / (rest.of[half] + Wide(2));
    const Wide series = polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
    const Wide product = y.of[half] * fma(n.of[half], Wide(0.6931471805599453), s * series);
    const ExpParts found(min(max(product, Wide(-200)), Wide(200)));
    (found.significand() * power_of_two(found.n)).store_unaligned(powers + half * Wide::size);
  }
  float rounded[V::size];
  for (std::size_t lane = 0; lane < V::size; ++lane) rounded[lane] = static_cast<float>(powers[lane]);
  return V::load_unaligned(rounded);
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
    // `result` is NaN in the lanes that are left to std::pow: rare ones for floats, and all for doubles.
    V result(NAN);
    if constexpr (FloatVector<V>) {
      const auto is_whole = [](V x) { return (x + rounder<V>()) - rounder<V>() == x; };
      const V size = select(base == V(0), select(exponent > V(0), V(0), V(NAN)), power_in_double(base, exponent));
      const V sign = select(is_whole(exponent * V(0.5F)), V(0), base & V(-0.0F));
      result = select(is_whole(exponent), size | sign, select(base < V(0), V(NAN), size));
      result = select(abs(base) < V(INFINITY), select(abs(exponent) < V(0x1p22F), result, V(NAN)), V(NAN));
      if (all(is_number(result))) return result;
    }
    typename V::value_type bases[V::size], exponents[V::size], results[V::size];
    base.store_unaligned(bases);
    exponent.store_unaligned(exponents);
    result.store_unaligned(results);
    for (std::size_t lane = 0; lane < V::size; ++lane) {
      if (!is_number(results[lane])) results[lane] = std::pow(bases[lane], exponents[lane]);
    }
    return V::load_unaligned(results);
  }
}

template <class V>
HEM_PORTABLE V sigmoid(V x) {
  const V small = decay(-abs(x));
  return select(x < V(0), small, V(1)) / (V(1) + small);
}

// tanh(softplus(x)) is a rational function of exp(x), which is held as `over / under` so that neither overflows.
template <class V>
struct MishGate {
  HEM_PORTABLE explicit MishGate(V x) {
    const V small = decay(-abs(x));
    over = select(x < V(0), small, V(1));
    under = select(x < V(0), V(1), small);
  }

  HEM_PORTABLE V value() const { return numerator() / denominator(); }
  HEM_PORTABLE V slope() const {
    return V(4) * over * under * under * (over + under) / (denominator() * denominator());
  }
  HEM_PORTABLE V numerator() const { return over * (over + V(2) * under); }
  HEM_PORTABLE V denominator() const { return numerator() + V(2) * under * under; }

  V over;
  V under;
};

template <class V>
HEM_PORTABLE V error_function(V x) {
  return erf(clamped(x, V(-6), V(6)));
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

}  // namespace hem::detail::formula

// The operators on elements, the reductions and the products.

#include <algorithm>
#include <cmath>

#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {
namespace {

using C = const Call&;

Tensor truncated(const Tensor& x) { return sign(x) * floor(abs(x)); }

// hem divides in floating point, which is exact for integers below 2^53.
Tensor divide(C c) {
  if (is_floating_point(c[0].dtype())) return c[0] / c[1];
  return truncated(c[0].to(DType::Float64) / c[1].to(DType::Float64)).to(c[0].dtype());
}

Tensor modulo(C c) {
  const Tensor a = c[0].to(DType::Float64), b = c[1].to(DType::Float64);
  const bool follows_dividend = c.integer("fmod", 0) != 0;
  const Tensor times = follows_dividend ? truncated(a / b) : floor(a / b);
  const Tensor rest = where(times == 0, a, a - times * b);
  // Dividing by infinity gives 0, which has no floor below it.
  return (follows_dividend ? rest : where(rest * b < 0, rest + b, rest)).to(c[0].dtype());
}

Tensor power(C c) {
  const bool is_number = c.is_known(1) && c[1].dim() == 0 && is_floating_point(c[0].dtype());
  if (is_number) return pow(c[0], c.number_in(1));
  const DType wide = is_floating_point(c[0].dtype()) ? c[0].dtype() : DType::Float64;
  return pow(c[0].to(wide), c[1].to(wide)).to(c[0].dtype());
}

template <Tensor (*Join)(const TensorOrScalar&, const TensorOrScalar&)>
Tensor joined(C c) {
  Tensor result = c[0];
  for (std::size_t i = 1; i < c.inputs.size(); ++i) result = Join(result, c[i]);
  return result;
}

template <auto Function>
Tensor unary(C c) {
  return Function(c[0]);
}

Tensor clip(C c) {
  if (!c.is_known(1) || !c.is_known(2)) {
    const Tensor above = c.has(1) ? maximum(c[0], c[1]) : c[0];
    return c.has(2) ? minimum(above, c[2]) : above;
  }
  if (!c.has(1) && !c.has(2)) return c[0];
  const auto bound = [&](std::size_t index) { return c.has(index) ? std::optional(c.number_in(index)) : std::nullopt; };
  return clamp(c[0], bound(1), bound(2));
}

Tensor hard_sigmoid(C c) {
  const double alpha = c.real("alpha", 0.2), beta = c.real("beta", 0.5);
  return alpha == 1.0F / 6 && beta == 0.5 ? hardsigmoid(c[0]) : clamp(c[0] * alpha + beta, 0, 1);
}

Tensor parametric_relu(C c) {
  const Tensor& slope = c[1];
  const int64_t channel_axis = slope.dim() + 1 - c[0].dim();
  const bool follows_channels =
      channel_axis >= 0 && channel_axis < slope.dim() && slope.size(channel_axis) == slope.numel();
  return is_floating_point(slope.dtype()) && (follows_channels || slope.numel() == 1)
             ? prelu(c[0], slope.flatten())
             : where(c[0] < 0, c[0] * slope, c[0]);
}

Tensor is_infinite(C c) {
  const auto found = [&](const char* attribute, double value) {
    return (c[0] == value) * (c.integer(attribute, 1) != 0);
  };
  return found("detect_negative", -HUGE_VAL) + found("detect_positive", HUGE_VAL);
}

Tensor cast(C c) {
  const std::optional<DType> dtype = dtype_of_code(c.integer("to"));
  if (!dtype) fail(element_type_name(c.integer("to")), " is not supported");
  return c[0].to(*dtype);
}

// Before opset 13, the axes from `axis` on count as one.
template <Tensor (*Function)(const Tensor&, int64_t)>
Tensor softmax_of(C c) {
  if (c.node.opset >= 13) return Function(c[0], c.integer("axis", -1));
  return Function(c[0].flatten(c.integer("axis", 1)), -1).reshape(c[0].shape());
}

// What a Reduce operator runs over.
struct Axes {
  Tensor sum(const Tensor& x) const { return is_nothing ? x : x.sum(list, keepdim); }
  Tensor extreme(const Tensor& x, bool largest) const {
    if (is_nothing) return x;
    if (array_of(x).numel() > 0) return largest ? x.max(list, keepdim) : x.min(list, keepdim);
    require(is_floating_point(x.dtype()) || x.dtype() == DType::Bool, "an empty axis of integers has no extreme");
    return x.dtype() == DType::Bool ? full_like(x.any(list, keepdim), !largest)
                                    : full_like(sum(x), largest ? -HUGE_VAL : HUGE_VAL);
  }

  Ints list;
  bool keepdim;
  bool is_nothing;
};

template <Tensor (*Reduce)(const Tensor&, const Axes&)>
Tensor reduced(C c) {
  const std::vector<int64_t> axes = c.integers(1, "axes");
  return Reduce(c[0], {axes, c.integer("keepdims", 1) != 0, axes.empty() && c.integer("noop_with_empty_axes", 0) != 0})
      .to(c[0].dtype());
}

Tensor as_real(const Tensor& x) { return is_floating_point(x.dtype()) ? x : x.to(DType::Float64); }

Tensor sum(const Tensor& x, const Axes& axes) { return axes.sum(x); }
Tensor mean(const Tensor& x, const Axes& axes) {
  return axes.is_nothing ? x : as_real(x).mean(axes.list, axes.keepdim);
}
Tensor largest(const Tensor& x, const Axes& axes) { return axes.extreme(x, true); }
Tensor least(const Tensor& x, const Axes& axes) { return axes.extreme(x, false); }
Tensor sum_of_squares(const Tensor& x, const Axes& axes) { return axes.sum(x * x); }
Tensor l1_norm(const Tensor& x, const Axes& axes) { return axes.sum(abs(x)); }
Tensor l2_norm(const Tensor& x, const Axes& axes) {
  return axes.is_nothing ? abs(x) : as_real(x).norm(2, axes.list, axes.keepdim);
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes) {
  const Tensor peak = Axes{axes.list, true, axes.is_nothing}.extreme(as_real(x).detach(), true);
  const Tensor shift = where(abs(peak) < HUGE_VAL, peak, 0);
  return log(axes.sum(exp(x - shift))) + axes.sum(shift);
}

Tensor product(const Tensor& x, const Axes& axes) {
  Tensor result = x;
  for (int64_t axis = 0; axis < x.dim() && !axes.is_nothing; ++axis) {
    const std::vector<int64_t>& list = axes.list.values();
    if (list.empty() || std::ranges::count(list, axis) + std::ranges::count(list, axis - x.dim()) > 0)
      result = pad_axes(result, {{axis, 1, 0}}, 1).cumprod(axis).slice(axis, -1);
  }
  return axes.sum(result);
}

template <Tensor (Tensor::*Find)(const Ints&, KeepDim) const>
Tensor place_of_extreme(C c) {
  const int64_t axis = c.integer("axis", 0);
  const bool keepdim = c.integer("keepdims", 1) != 0;
  if (c.integer("select_last_index", 0) == 0) return (c[0].*Find)(axis, keepdim);
  return c[0].size(axis) - 1 - (c[0].flip(axis).*Find)(axis, keepdim);
}

Tensor cumulative_sum(C c) {
  const auto axis = c.number_in(1).to<int64_t>();
  const auto in_order = [&](const Tensor& x) { return c.integer("reverse", 0) != 0 ? x.flip(axis) : x; };
  const Tensor terms = c.integer("exclusive", 0) != 0 ? pad_axes(in_order(c[0]), {{axis, 1, -1}}) : in_order(c[0]);
  return in_order(terms.cumsum(axis)).to(c[0].dtype());
}

Tensor top_k(C c) {
  const auto [values, indices] =
      c[0].topk(c.number_in(1).to<int64_t>(), c.integer("axis", -1), c.integer("largest", 1) != 0);
  c.later_outputs = {indices};
  return values;
}

Tensor gemm(C c) {
  require(c[1].dim() == 2 && (c[0].dim() == 2 || c.integer("transA", 0) == 0), "needs two matrices");
  const Tensor a = c.integer("transA", 0) != 0 ? c[0].transpose(0, 1) : c[0];
  const auto scaled = [&](const Tensor& x, const char* factor) {
    return c.real(factor, 1) == 1 ? x : x * c.real(factor, 1);
  };
  const Tensor result = scaled(c.integer("transB", 0) != 0 ? linear(a, c[1]) : matmul(a, c[1]), "alpha");
  return c.has(2) && c.real("beta", 1) != 0 ? result + scaled(c[2], "beta") : result;
}

Tensor lp_normalize(C c) {
  const Tensor norm = c[0].norm(static_cast<double>(c.integer("p", 2)), c.integer("axis", -1), true);
  return c[0] / where(norm == 0, 1, norm);
}

constexpr std::string_view of_reductions = "axes keepdims noop_with_empty_axes";
constexpr std::string_view of_places = "axis keepdims select_last_index";

constexpr Operator operators[] = {
    {"Add", [](C c) { return c[0] + c[1]; }},
    {"Sub", [](C c) { return c[0] - c[1]; }},
    {"Mul", [](C c) { return c[0] * c[1]; }},
    {"Div", divide},
    {"Mod", modulo, "fmod"},
    {"Pow", power},
    {"Max", joined<maximum>},
    {"Min", joined<minimum>},
    {"Sum", joined<operator+ >},
    {"Mean", [](C c) { return joined<operator+ >(c) / c.inputs.size(); }},
    {"Equal", [](C c) { return c[0] == c[1]; }},
    {"Less", [](C c) { return c[0] < c[1]; }},
    {"LessOrEqual", [](C c) { return c[0] <= c[1]; }},
    {"Greater", [](C c) { return c[0] > c[1]; }},
    {"GreaterOrEqual", [](C c) { return c[0] >= c[1]; }},
    {"And", [](C c) { return c[0] * c[1]; }},
    {"Or", [](C c) { return c[0] + c[1]; }},
    {"Xor", [](C c) { return c[0] != c[1]; }},
    {"Not", [](C c) { return c[0] == false; }},
    {"Where", [](C c) { return where(c[0], c[1], c[2]); }},
    {"IsNaN", [](C c) { return c[0] != c[0]; }},  // NOLINT(misc-redundant-expression)
    {"IsInf", is_infinite, "detect_negative detect_positive"},
    // The other two attributes are for 8-bit floats, which are refused as such.
    {"Cast", cast, "to=1|2|6|7|9|10|11|16 saturate round_mode"},
    {"CastLike", [](C c) { return c[0].to(c[1].dtype()); }, "saturate round_mode", 1},

    {"Neg", [](C c) { return -c[0]; }},
    {"Reciprocal", [](C c) { return 1 / c[0]; }},
    {"Ceil", [](C c) { return -floor(-c[0]); }},
    {"Abs", unary<hem::abs>},
    {"Floor", unary<hem::floor>},
    {"Round", unary<hem::round>},
    {"Sign", unary<hem::sign>},
    {"Sqrt", unary<hem::sqrt>},
    {"Exp", unary<hem::exp>},
    {"Log", unary<hem::log>},
    {"Erf", unary<hem::erf>},
    {"Sin", unary<hem::sin>},
    {"Cos", unary<hem::cos>},
    {"Atan", unary<hem::atan>},
    {"Clip", clip, "", 1},

    {"Relu", unary<relu>},
    {"Sigmoid", unary<sigmoid>},
    {"Tanh", unary<hem::tanh>},
    {"Mish", unary<mish>},
    {"HardSwish", unary<hardswish>},
    {"HardSigmoid", hard_sigmoid, "alpha beta"},
    {"Softplus", [](C c) { return softplus(c[0]); }},
    {"LeakyRelu", [](C c) { return leaky_relu(c[0], c.real("alpha", 0.01)); }, "alpha"},
    {"PRelu", parametric_relu},
    {"Elu", [](C c) { return elu(c[0], c.real("alpha", 1)); }, "alpha"},
    {"Celu", [](C c) { return elu(c[0] / c.real("alpha", 1)) * c.real("alpha", 1); }, "alpha"},
    {"Selu", [](C c) { return elu(c[0], c.real("alpha", 1.67326319)) * c.real("gamma", 1.05070102); }, "alpha gamma"},
    {"Swish", [](C c) { return c.real("alpha", 1) == 1 ? silu(c[0]) : c[0] * sigmoid(c[0] * c.real("alpha", 1)); },
     "alpha"},
    {"Gelu",
     [](C c) {
       return gelu(c[0], c.text("approximate", "") == "tanh" ? GeluApproximation::Tanh : GeluApproximation::None);
     },
     "approximate=none|tanh"},
    {"Softmax", softmax_of<softmax>, "axis"},
    {"LogSoftmax", softmax_of<log_softmax>, "axis"},
    {"LpNormalization", lp_normalize, "axis p=1|2"},

    {"ReduceSum", reduced<sum>, of_reductions, 1},
    {"ReduceMean", reduced<mean>, of_reductions, 1},
    {"ReduceMax", reduced<largest>, of_reductions, 1},
    {"ReduceMin", reduced<least>, of_reductions, 1},
    {"ReduceProd", reduced<product>, of_reductions, 1},
    {"ReduceL1", reduced<l1_norm>, of_reductions, 1},
    {"ReduceL2", reduced<l2_norm>, of_reductions, 1},
    {"ReduceSumSquare", reduced<sum_of_squares>, of_reductions, 1},
    {"ReduceLogSumExp", reduced<log_sum_exp>, of_reductions, 1},
    {"ArgMax", place_of_extreme<&Tensor::argmax>, of_places},
    {"ArgMin", place_of_extreme<&Tensor::argmin>, of_places},
    {"CumSum", cumulative_sum, "exclusive reverse", 1},
    {"TopK", top_k, "axis largest sorted", 1, 2},  // a sorted result also serves where any order will do

    {"MatMul", [](C c) { return matmul(as_real(c[0]), as_real(c[1])).to(c[0].dtype()); }},
    {"Gemm", gemm, "alpha beta transA transB"},
    {"Einsum", einsum, "equation"},
};

}  // namespace

std::span<const Operator> math_operators() { return operators; }

}  // namespace hem::detail::onnx

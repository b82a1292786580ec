#include <cmath>
#include <numbers>
#include <utility>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

TensorOrScalar cast(const TensorOrScalar& operand, DType dtype) {
  return operand.tensor().defined() ? TensorOrScalar(operand.tensor().to(dtype)) : operand;
}

// Whether a kernel that converts its operands as it reads them gives what casting them to `dtype` first would. Other
// dtypes have their arithmetic done in a wider one, so they need the cast's rounding.
bool kernel_casts(DType dtype) { return dtype == compute_type(dtype); }

// The gradient of the left (0) or the right (1) operand, before broadcasting is undone.
using SideRule = Tensor (*)(int side, const Tensor& grad, const TensorOrScalar& a, const TensorOrScalar& b);

// Which operands the gradient of one side reads: none for a + b, the other one for a * b, and for a / b the right one
// as well.
enum class Reads : std::uint8_t { Nothing, Other, OtherAndRight, Both };

// Whether to save the left operand, and the right one.
std::pair<bool, bool> operands_to_save(Reads reads, const Tensor& left, const Tensor& right) {
  switch (reads) {
    case Reads::Nothing:
      return {false, false};
    case Reads::Other:
      return {right.requires_grad(), left.requires_grad()};
    case Reads::OtherAndRight:
      return {right.requires_grad(), true};
    case Reads::Both:
      return {true, true};
  }
  unhandled("Reads", reads);
}

// Casts both operands to `dtype`, runs `op`, and saves what `reads` calls for. `rule` gives each side's gradient in the
// broadcast shape, and `sum_to` reduces that. For an operand that was not saved, the rule gets the op's number: either
// the operand is that number, or the rule does not read it.
Tensor binary(std::string_view name, MapOp op, DType dtype, const TensorOrScalar& a, const TensorOrScalar& b,
              Reads reads, SideRule rule) {
  if (is_tracing()) return traced(name, {a.tensor(), b.tensor()}, {{"a", a}, {"b", b}});
  const auto needs_cast = [&](const Tensor& tensor) { return tensor.defined() && array_of(tensor).dtype != dtype; };
  const Tensor& left = a.tensor();
  const Tensor& right = b.tensor();
  const bool records = needs_record(left) || needs_record(right);
  if ((needs_cast(left) || needs_cast(right)) && (records || !kernel_casts(dtype)))
    return binary(name, op, dtype, cast(a, dtype), cast(b, dtype), reads, rule);
  Tensor result = elementwise(name, op, dtype, {a, b});
  if (!records) return result;

  const auto [saves_left, saves_right] = operands_to_save(reads, left, right);
  return record_builtin(
      name, std::move(result),
      {.inputs = {left, right}, .saved = {saves_left ? left : Tensor(), saves_right ? right : Tensor()}},
      [rule, op, number = left.defined() ? b.scalar() : a.scalar()](const Tensor& grad, const Context& context) {
        const auto operand = [&](int side) {
          return context.saved(side).defined() ? TensorOrScalar(context.saved(side)) : number;
        };
        const std::array operands{operand(0), operand(1)};
        Gradients grads(2);
        for (int side = 0; side < 2; ++side) {
          if (!context.needs_grad(side)) continue;
          const Shape& shape = context.input_shape(side);
          // A broadcast factor, such as a gate for each channel, gets its sums without the products being stored.
          grads[side] = op == MapOp::Multiply && !is_grad_enabled()
                            ? elementwise_sum("mul", op, grad.dtype(), {grad, operands[1 - side]}, shape)
                            : sum_to(rule(side, grad, operands[0], operands[1]), shape);
        }
        return grads;
      });
}

Tensor compare(std::string_view name, MapOp op, const TensorOrScalar& a, const TensorOrScalar& b) {
  if (is_tracing()) return traced(name, {a.tensor(), b.tensor()}, {{"a", a}, {"b", b}});
  const NoGrad no_grad;
  const DType dtype = result_type({a, b});
  if (kernel_casts(dtype)) return elementwise(name, op, dtype, {a, b}, DType::Bool);
  // Floats hold bytes exactly, and have vector kernels.
  return elementwise(name, op, dtype == DType::UInt8 ? DType::Float32 : dtype, {cast(a, dtype), cast(b, dtype)},
                     DType::Bool);
}

// The gradient of a function that is made of straight pieces: `op` scales `grad` by the slope at `x`. That is linear in
// `grad`, and so is its own backward rule.
Tensor piecewise_grad(const char* name, MapOp op, const Tensor& grad, const Tensor& x, double low = 0,
                      double high = 0) {
  return record_builtin(name, elementwise(name, op, x.dtype(), {grad, x, low, high}), {.inputs = {grad}, .saved = {x}},
                        [=](const Tensor& upstream, const Context& context) {
                          return Gradients{piecewise_grad(name, op, upstream, context.saved(0), low, high)};
                        });
}

// For `maximum` and `minimum`: the operand that loses gets no gradient, and equal ones get half each.
Tensor extreme_grad(const Tensor& grad, const Tensor& tied, const Tensor& loses) {
  return where(loses, 0, where(tied, grad / 2, grad));
}

Tensor power_grad(int side, const Tensor& grad, const TensorOrScalar& base, const TensorOrScalar& exponent) {
  const Tensor x = base.tensor().defined() ? base.tensor() : full({}, base.scalar(), grad.options());
  if (!exponent.tensor().defined()) {
    const auto n = exponent.scalar().to<double>();
    if (n == 0) return zeros_like(grad);
    const Tensor lower = n == 2 ? x : pow(x, n - 1);
    return is_grad_enabled() ? grad * lower * n : elementwise("pow", MapOp::Product, grad.dtype(), {grad, lower, n});
  }
  // At zero the formulas give NaN where the limit is 0.
  const Tensor& y = exponent.tensor();
  if (side == 0) return grad * where(y == 0, 0, y * pow(x, y - 1));
  return grad * where((x == 0) * (y >= 0), 0, pow(x, y) * log(x));
}

// The common exponents have far faster formulas than the general one.
MapOp power_op(DType dtype, const TensorOrScalar& exponent) {
  constexpr std::pair<double, MapOp> special[] = {{1, MapOp::Identity},
                                                  {2, MapOp::Square},
                                                  {3, MapOp::Cube},
                                                  {0.5, MapOp::Sqrt},
                                                  {-0.5, MapOp::ReciprocalSqrt},
                                                  {-1, MapOp::Reciprocal},
                                                  {-2, MapOp::ReciprocalSquare}};
  if (!is_floating_point(dtype) || exponent.tensor().defined()) return MapOp::Power;
  for (const auto& [n, op] : special) {
    if (n == exponent.scalar().to<double>()) return op;
  }
  return MapOp::Power;
}

Tensor power(const TensorOrScalar& base, const TensorOrScalar& exponent) {
  const DType dtype = result_type({base, exponent});
  require(is_floating_point(dtype) || exponent.scalar().to<double>() >= 0,
          "pow: an integer tensor cannot be raised to the negative power ", exponent.scalar());
  return binary("pow", power_op(dtype, exponent), dtype, base, exponent, Reads::Both, power_grad);
}

// An op that converts integers to Float32 first. The rule's `value` is the output if `reads_output`, or else the input.
Tensor unary(std::string_view name, MapOp op, const Tensor& input, bool reads_output,
             Tensor (*rule)(const Tensor& grad, const Tensor& value)) {
  if (is_tracing()) return traced(name, {input});
  const Tensor x = input.to(floating_type(input.dtype()));
  return record_builtin(name, elementwise(name, op, x.dtype(), {x}),
                        {.inputs = {x}, .saved = {reads_output ? Tensor() : x}, .keep_output = reads_output},
                        [=](const Tensor& grad, const Context& context) {
                          return Gradients{rule(grad, reads_output ? context.output() : context.saved(0))};
                        });
}

// A function that is flat between its jumps.
Tensor stepwise(std::string_view name, MapOp op, const Tensor& x) {
  if (is_tracing()) return traced(name, {x});
  return record_builtin(name, elementwise(name, op, x.dtype(), {x}), {.inputs = {x}},
                        [](const Tensor& grad, const Context&) { return Gradients{zeros_like(grad)}; });
}

}  // namespace

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("add", MapOp::Add, result_type({a, b}), a, b, Reads::Nothing,
                [](int, const Tensor& grad, const auto&, const auto&) { return grad; });
}

Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) {
  const DType dtype = result_type({a, b});
  require(dtype != DType::Bool, "sub: bools cannot be subtracted; use !=");
  return binary("sub", MapOp::Subtract, dtype, a, b, Reads::Nothing,
                [](int side, const Tensor& grad, const auto&, const auto&) { return side == 0 ? grad : -grad; });
}

Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("mul", MapOp::Multiply, result_type({a, b}), a, b, Reads::Other,
                [](int side, const Tensor& grad, const auto& x, const auto& y) { return grad * (side == 0 ? y : x); });
}

Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("div", MapOp::Divide, floating_type(result_type({a, b})), a, b, Reads::OtherAndRight,
                [](int side, const Tensor& grad, const auto& x, const auto& y) {
                  return side == 0 ? grad / y : -grad * (x / y / y);
                });
}

Tensor operator-(const Tensor& x) {
  if (is_tracing()) return traced("neg", {x});
  require(x.dtype() != DType::Bool, "neg: bools cannot be negated; use x == false");
  return record_builtin("neg", elementwise("neg", MapOp::Negate, x.dtype(), {x}), {.inputs = {x}},
                        [](const Tensor& grad, const Context&) { return Gradients{-grad}; });
}

Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("==", MapOp::Equal, a, b); }
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("!=", MapOp::NotEqual, a, b); }
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("<", MapOp::Less, a, b); }
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("<=", MapOp::LessEqual, a, b); }
Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("<", MapOp::Less, b, a); }
Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return compare("<=", MapOp::LessEqual, b, a); }

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  if (is_tracing()) return traced("where", {a.tensor(), b.tensor(), condition}, {{"a", a}, {"b", b}});
  require(condition.dtype() == DType::Bool, "where: the condition must be bool, got ", condition.dtype(),
          "; compare it with 0");
  const DType dtype = result_type({a, b});
  require(a.scalar().fits(dtype) && b.scalar().fits(dtype), "where: the number ",
          a.scalar().fits(dtype) ? b.scalar() : a.scalar(), " does not fit ", dtype);
  const TensorOrScalar x = cast(a, dtype);
  const TensorOrScalar y = cast(b, dtype);
  return record_builtin(
      "where", elementwise("where", MapOp::Where, dtype, {condition, x, y}),
      {.inputs = {x.tensor(), y.tensor()}, .saved = {condition}}, [](const Tensor& grad, const Context& context) {
        const Tensor& mask = context.saved(0);
        return Gradients{context.needs_grad(0) ? sum_to(where(mask, grad, 0), context.input_shape(0)) : Tensor(),
                         context.needs_grad(1) ? sum_to(where(mask, 0, grad), context.input_shape(1)) : Tensor()};
      });
}

Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("maximum", MapOp::Maximum, result_type({a, b}), a, b, Reads::Both,
                [](int side, const Tensor& grad, const auto& x, const auto& y) {
                  return extreme_grad(grad, x == y, side == 0 ? x < y : x > y);
                });
}

Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return binary("minimum", MapOp::Minimum, result_type({a, b}), a, b, Reads::Both,
                [](int side, const Tensor& grad, const auto& x, const auto& y) {
                  return extreme_grad(grad, x == y, side == 0 ? x > y : x < y);
                });
}

Tensor clamp(const Tensor& input, std::optional<Scalar> min, std::optional<Scalar> max) {
  if (is_tracing()) return traced("clamp", {input}, {{"min", min}, {"max", max}});
  require(min || max, "clamp: needs a lower bound, an upper bound or both");
  const Tensor x = input.to(result_type({input, min.value_or(false), max.value_or(false)}));
  const bool is_floating = is_floating_point(x.dtype());
  const Scalar low = min.value_or(is_floating ? Scalar(-INFINITY) : Scalar(INT64_MIN));
  const Scalar high = max.value_or(is_floating ? Scalar(INFINITY) : Scalar(INT64_MAX));
  require(is_floating ||
              ((low.to<int64_t>() <= 0 || low.fits(x.dtype())) && (high.to<int64_t>() >= 0 || high.fits(x.dtype()))),
          "clamp: no value of ", x.dtype(), " lies between ", low, " and ", high);
  // A bound of NaN makes every value NaN, but the kernel would ignore it.
  const bool has_nan_bound = std::isnan(low.to<double>()) || std::isnan(high.to<double>());
  const Tensor result =
      has_nan_bound ? full_like(x, NAN) : elementwise("clamp", MapOp::Clamp, x.dtype(), {x, low, high});
  // As in PyTorch 2.14, no gradient passes on a bound or beyond it. No value is beyond NaN, which stands for none here.
  const double blocked_up_to = has_nan_bound ? INFINITY : min.value_or(NAN).to<double>();
  const double blocked_from = max.value_or(NAN).to<double>();
  const auto rule = [blocked_up_to, blocked_from](const Tensor& grad, const Context& context) {
    return Gradients{
        piecewise_grad("clamp", MapOp::ClampBackward, grad, context.saved(0), blocked_up_to, blocked_from)};
  };
  return record_builtin("clamp", result, {.inputs = {x}, .saved = {x}}, rule);
}

Tensor abs(const Tensor& x) {
  if (is_tracing()) return traced("abs", {x});
  return record_builtin("abs", elementwise("abs", MapOp::Abs, x.dtype(), {x}), {.inputs = {x}, .saved = {x}},
                        [](const Tensor& grad, const Context& context) {
                          return Gradients{piecewise_grad("abs", MapOp::AbsBackward, grad, context.saved(0))};
                        });
}

Tensor pow(const Tensor& base, const TensorOrScalar& exponent) { return power(base, exponent); }
Tensor pow(Scalar base, const Tensor& exponent) { return power(base, exponent); }

Tensor sqrt(const Tensor& x) {
  return unary("sqrt", MapOp::Sqrt, x, /*reads_output=*/true, [](const Tensor& grad, const Tensor& root) {
    return is_grad_enabled() ? grad / (2 * root) : elementwise("sqrt", MapOp::SqrtBackward, root.dtype(), {grad, root});
  });
}

Tensor exp(const Tensor& x) {
  return unary("exp", MapOp::Exp, x, /*reads_output=*/true,
               [](const Tensor& grad, const Tensor& result) { return grad * result; });
}

Tensor log(const Tensor& x) {
  return unary("log", MapOp::Log, x, /*reads_output=*/false,
               [](const Tensor& grad, const Tensor& input) { return grad / input; });
}

Tensor erf(const Tensor& x) {
  return unary("erf", MapOp::Erf, x, /*reads_output=*/false, [](const Tensor& grad, const Tensor& input) {
    return grad * exp(-input * input) * (2 * std::numbers::inv_sqrtpi);
  });
}

Tensor rsqrt(const TensorArg& x) {
  return unary("rsqrt", MapOp::ReciprocalSqrt, x, /*reads_output=*/true,
               [](const Tensor& grad, const Tensor& result) { return -0.5 * grad * pow(result, 3); });
}

Tensor log1p(const TensorArg& x) {
  return unary("log1p", MapOp::Log1p, x, /*reads_output=*/false,
               [](const Tensor& grad, const Tensor& input) { return grad / (1 + input); });
}

Tensor sin(const TensorArg& x) {
  return unary("sin", MapOp::Sin, x, /*reads_output=*/false,
               [](const Tensor& grad, const Tensor& input) { return grad * cos(input); });
}

Tensor cos(const TensorArg& x) {
  return unary("cos", MapOp::Cos, x, /*reads_output=*/false,
               [](const Tensor& grad, const Tensor& input) { return grad * -sin(input); });
}

Tensor atan(const TensorArg& x) {
  return unary("atan", MapOp::Atan, x, /*reads_output=*/false,
               [](const Tensor& grad, const Tensor& input) { return grad / (1 + input * input); });
}

Tensor floor(const TensorArg& x) {
  return is_floating_point(x.dtype()) ? stepwise("floor", MapOp::Floor, x) : x.clone();
}
Tensor round(const TensorArg& x) {
  return is_floating_point(x.dtype()) ? stepwise("round", MapOp::Round, x) : x.clone();
}
Tensor sign(const TensorArg& x) { return stepwise("sign", MapOp::Sign, x); }

Tensor lerp(const TensorArg& start, const Tensor& end, const TensorOrScalar& weight) {
  if (is_tracing()) return traced("lerp", {start, end, weight.tensor()}, {{"weight", weight}});
  const DType dtype = floating_type(result_type({start, end, weight}));
  const Tensor a = start.to(dtype);
  const Tensor b = end.to(dtype);
  const TensorOrScalar share = cast(weight, dtype);
  const Tensor& w = share.tensor();
  return record_builtin("lerp", elementwise("lerp", MapOp::Lerp, dtype, {a, b, share}),
                        {.inputs = {a, b, w}, .saved = {saved_if_needed_by(w, a), saved_if_needed_by(w, b), w}},
                        [number = share.scalar()](const Tensor& grad, const Context& context) {
                          const Tensor toward_end =
                              context.saved(2).defined() ? context.saved(2) : full({}, number, grad.options());
                          Gradients grads(3);
                          if (context.needs_grad(0)) grads[0] = sum_to(grad * (1 - toward_end), context.input_shape(0));
                          if (context.needs_grad(1)) grads[1] = sum_to(grad * toward_end, context.input_shape(1));
                          if (context.needs_grad(2))
                            grads[2] = sum_to(grad * (context.saved(1) - context.saved(0)), context.input_shape(2));
                          return grads;
                        });
}

Tensor Tensor::abs() const { return hem::abs(*this); }
Tensor Tensor::sqrt() const { return hem::sqrt(*this); }
Tensor Tensor::exp() const { return hem::exp(*this); }
Tensor Tensor::log() const { return hem::log(*this); }
Tensor Tensor::rsqrt() const { return hem::rsqrt(*this); }
Tensor Tensor::log1p() const { return hem::log1p(*this); }
Tensor Tensor::sin() const { return hem::sin(*this); }
Tensor Tensor::cos() const { return hem::cos(*this); }
Tensor Tensor::atan() const { return hem::atan(*this); }
Tensor Tensor::floor() const { return hem::floor(*this); }
Tensor Tensor::round() const { return hem::round(*this); }
Tensor Tensor::sign() const { return hem::sign(*this); }
Tensor Tensor::lerp(const Tensor& end, const TensorOrScalar& weight) const { return hem::lerp(*this, end, weight); }
Tensor Tensor::pow(const TensorOrScalar& exponent) const { return hem::pow(*this, exponent); }
Tensor Tensor::clamp(std::optional<Scalar> min, std::optional<Scalar> max) const { return hem::clamp(*this, min, max); }

}  // namespace hem

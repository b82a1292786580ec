#include <hem/ops/activation.hpp>
#include <numbers>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// A fused kernel each way, and the derivative in recorded ops for `create_graph`.
struct Activation {
  const char* name;
  MapOp forward;
  MapOp backward;
  bool reads_output;                                                 // instead of the input
  Tensor (*slope)(const Tensor& value, double parameter) = nullptr;  // none for a function made of straight pieces
};

Tensor activate(const Activation& kind, const Tensor& x, double parameter = 0, double upper = 0) {
  require(is_floating_point(x.dtype()) || kind.forward < MapOp::Divide, kind.name,
          ": needs a floating-point tensor, got ", x.dtype(), "; convert it with to(DType::Float32)");
  Tensor result = apply(kind.name, kind.forward, x.dtype(), {x, parameter, upper});
  if (!needs_record(x)) return result;
  return record(kind.name, std::move(result), builtin({x}, {kind.reads_output ? Tensor() : x}, kind.reads_output),
                [kind, parameter](const Tensor& grad, const Context& context) {
                  const Tensor value = kind.reads_output ? context.output() : context.saved(0);
                  const auto fused = [&](OperandRef upstream) {
                    return apply(kind.name, kind.backward, value.dtype(), {upstream, value, parameter});
                  };
                  if (!is_grad_enabled()) return Gradients{fused(grad)};
                  // The straight pieces have a second derivative of 0, which must still lead back to the input.
                  const Tensor slope = kind.slope ? kind.slope(value, parameter)
                                                  : record(kind.name, fused(1), builtin({value}),
                                                           [](const Tensor&, const Context&) { return Gradients(1); });
                  return Gradients{grad * slope};
                });
}

constexpr double inverse_root_two_pi = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

Tensor gelu_slope(const Tensor& x, double /*parameter*/) {
  return 0.5 * (1 + erf(x / std::numbers::sqrt2)) + x * exp(-0.5 * x * x) * inverse_root_two_pi;
}

Tensor silu_slope(const Tensor& x, double /*parameter*/) {
  const Tensor gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

// Its maximum taken off, so that no exponential overflows.
Tensor shifted(std::string_view op, const Tensor& x, int64_t axis) {
  require(is_floating_point(x.dtype()), op, ": needs a floating-point tensor, got ", x.dtype());
  axis_flags(op, axis, x.dim());
  return x.numel() == 0 ? x : x - x.detach().max(axis, true);
}

Tensor drop(std::string_view op, const Tensor& x, const Shape& mask_shape, double p, bool training) {
  require(p >= 0 && p <= 1, op, ": p must be from 0 to 1, got ", p);
  if (!training || p == 0) return x;
  require(is_floating_point(x.dtype()), op, ": needs a floating-point tensor, got ", x.dtype());
  const Tensor kept = (rand(mask_shape, {.device = x.device()}) >= p).to(x.dtype());
  return x * (p == 1 ? kept : kept / (1 - p));
}

}  // namespace

Tensor relu(const Tensor& x) { return activate({"relu", MapOp::Relu, MapOp::ReluBackward, true}, x); }
Tensor relu6(const Tensor& x) { return activate({"relu6", MapOp::Clamp, MapOp::Relu6Backward, true}, x, 0, 6); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return activate({"leaky_relu", MapOp::LeakyRelu, MapOp::LeakyReluBackward, false}, x, negative_slope);
}

Tensor elu(const Tensor& x, double alpha) {
  const auto slope = [](const Tensor& input, double scale) {
    return where(input > 0, 1, scale * exp(clamp(input, std::nullopt, 0)));
  };
  return activate({"elu", MapOp::Elu, MapOp::EluBackward, false, slope}, x, alpha);
}

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  if (approximate == GeluApproximation::Tanh)
    return 0.5 * x * (1 + tanh(2 * inverse_root_two_pi * (x + 0.044715 * pow(x, 3))));
  return activate({"gelu", MapOp::Gelu, MapOp::GeluBackward, false, gelu_slope}, x);
}

Tensor silu(const Tensor& x) { return activate({"silu", MapOp::Silu, MapOp::SiluBackward, false, silu_slope}, x); }

Tensor hardswish(const Tensor& x) {
  const auto slope = [](const Tensor& input, double) {
    return where(input <= -3, 0, where(input >= 3, 1, input / 3 + 0.5));
  };
  return activate({"hardswish", MapOp::Hardswish, MapOp::HardswishBackward, false, slope}, x);
}

Tensor tanh(const Tensor& x) {
  return activate({"tanh", MapOp::Tanh, MapOp::TanhBackward, true, [](const Tensor& y, double) { return 1 - y * y; }},
                  x.to(floating(x.dtype())));
}

Tensor sigmoid(const Tensor& x) {
  return activate(
      {"sigmoid", MapOp::Sigmoid, MapOp::SigmoidBackward, true, [](const Tensor& y, double) { return y * (1 - y); }},
      x.to(floating(x.dtype())));
}

Tensor logsigmoid(const Tensor& x) {
  return activate({"logsigmoid", MapOp::LogSigmoid, MapOp::LogSigmoidBackward, false,
                   [](const Tensor& input, double) { return sigmoid(-input); }},
                  x);
}

Tensor softmax(const Tensor& x, int64_t axis) {
  const Tensor weights = exp(shifted("softmax", x, axis));
  return weights / weights.sum(axis, true);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  const Tensor scores = shifted("log_softmax", x, axis);
  return scores - log(exp(scores).sum(axis, true));
}

Tensor dropout(const Tensor& x, double p, bool training) { return drop("dropout", x, x.shape(), p, training); }

Tensor dropout2d(const Tensor& x, double p, bool training) {
  require(x.dim() == 3 || x.dim() == 4, "dropout2d: needs (N, C, H, W) or (N, C, L), got shape ", x.shape());
  Shape mask = Shape::filled(x.dim(), 1);
  mask[0] = x.size(0);
  mask[1] = x.size(1);
  return drop("dropout2d", x, mask, p, training);
}

}  // namespace hem

#include <hem/ops/activation.hpp>
#include <numbers>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// An activation has one kernel for each pass. Under `create_graph` the backward pass uses `slope` instead, which is the
// derivative in recorded ops.
struct Activation {
  const char* name;
  MapOp forward;
  MapOp backward;
  bool reads_output = false;  // the derivative is a function of the output, so the input need not be saved
  bool takes_integers = false;
  // With no default here, the compiler warns if it is left out, which would give a second derivative of 0.
  Tensor (*slope)(const Tensor& value, double parameter);
};

// The `slope` of a function that is made of straight pieces. The backward kernel gives it.
constexpr std::nullptr_t piecewise_linear = nullptr;

// `parameter` and `upper` are the kernel's second and third operands, such as a negative slope or the bounds of relu6.
Tensor activate(const Activation& kind, const Tensor& x, double parameter = 0, double upper = 0) {
  require(is_floating_point(x.dtype()) || kind.takes_integers, kind.name, ": needs a floating-point tensor, got ",
          x.dtype(), "; convert it with to(DType::Float32)");
  Tensor result = elementwise(kind.name, kind.forward, x.dtype(), {x, parameter, upper});
  if (!needs_record(x)) return result;
  return record_builtin(kind.name, std::move(result),
                        {.inputs = {x}, .saved = {kind.reads_output ? Tensor() : x}, .keep_output = kind.reads_output},
                        [kind, parameter](const Tensor& grad, const Context& context) {
                          const Tensor value = kind.reads_output ? context.output() : context.saved(0);
                          const auto fused = [&](OperandRef upstream) {
                            return elementwise(kind.name, kind.backward, value.dtype(), {upstream, value, parameter});
                          };
                          if (!is_grad_enabled()) return Gradients{fused(grad)};
                          // A piecewise linear function's slope has a derivative of 0. It is recorded all the same, so
                          // that the result still depends on the input, and asking for that derivative is no error.
                          const Tensor slope =
                              kind.slope != piecewise_linear
                                  ? kind.slope(value, parameter)
                                  : record_builtin(kind.name, fused(1), {.inputs = {value}},
                                                   [](const Tensor&, const Context&) { return Gradients(1); });
                          return Gradients{grad * slope};
                        });
}

constexpr double inverse_root_two_pi = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

Tensor gelu_slope(const Tensor& x, double /*parameter*/) {
  return 0.5 * (1 + erf(x / std::numbers::sqrt2)) + x * exp(-0.5 * x * x) * inverse_root_two_pi;
}

Tensor gelu_tanh_slope(const Tensor& input, double /*parameter*/) {
  using formula::gelu_cubic, formula::gelu_linear, formula::gelu_reach;
  const Tensor x = clamp(input.to(compute_type(input.dtype())), -gelu_reach, gelu_reach);
  const Tensor cubic = gelu_cubic * x * x;
  const Tensor gate = sigmoid(x * (gelu_linear + cubic));
  return (gate * (1 + x * (1 - gate) * (gelu_linear + 3 * cubic))).to(input.dtype());
}

Tensor silu_slope(const Tensor& x, double /*parameter*/) {
  const Tensor gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

}  // namespace

Tensor relu(const Tensor& x) {
  return activate({.name = "relu",
                   .forward = MapOp::Relu,
                   .backward = MapOp::ReluBackward,
                   .reads_output = true,
                   .takes_integers = true,
                   .slope = piecewise_linear},
                  x);
}
Tensor relu6(const Tensor& x) {
  return activate({.name = "relu6",
                   .forward = MapOp::Clamp,
                   .backward = MapOp::Relu6Backward,
                   .reads_output = true,
                   .takes_integers = true,
                   .slope = piecewise_linear},
                  x, 0, 6);
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return activate({.name = "leaky_relu",
                   .forward = MapOp::LeakyRelu,
                   .backward = MapOp::LeakyReluBackward,
                   .slope = piecewise_linear},
                  x, negative_slope);
}

Tensor elu(const Tensor& x, double alpha) {
  const auto slope = [](const Tensor& input, double scale) {
    return where(input > 0, 1, scale * exp(where(input > 0, 0, input)));
  };
  return activate({.name = "elu", .forward = MapOp::Elu, .backward = MapOp::EluBackward, .slope = slope}, x, alpha);
}

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  switch (approximate) {
    case GeluApproximation::None:
      return activate({.name = "gelu", .forward = MapOp::Gelu, .backward = MapOp::GeluBackward, .slope = gelu_slope},
                      x);
    case GeluApproximation::Tanh:
      return activate(
          {.name = "gelu", .forward = MapOp::GeluTanh, .backward = MapOp::GeluTanhBackward, .slope = gelu_tanh_slope},
          x.to(floating_type(x.dtype())));
  }
  unhandled("GeluApproximation", approximate);
}

Tensor silu(const Tensor& x) {
  return activate({.name = "silu", .forward = MapOp::Silu, .backward = MapOp::SiluBackward, .slope = silu_slope}, x);
}

Tensor hardswish(const Tensor& x) {
  const auto slope = [](const Tensor& input, double) {
    return where(input <= -3, 0, where(input >= 3, 1, input / 3 + 0.5));
  };
  return activate(
      {.name = "hardswish", .forward = MapOp::Hardswish, .backward = MapOp::HardswishBackward, .slope = slope}, x);
}

Tensor tanh(const Tensor& x) {
  return activate({.name = "tanh",
                   .forward = MapOp::Tanh,
                   .backward = MapOp::TanhBackward,
                   .reads_output = true,
                   .slope = [](const Tensor& y, double) { return 1 - y * y; }},
                  x.to(floating_type(x.dtype())));
}

Tensor sigmoid(const Tensor& x) {
  return activate({.name = "sigmoid",
                   .forward = MapOp::Sigmoid,
                   .backward = MapOp::SigmoidBackward,
                   .reads_output = true,
                   .slope = [](const Tensor& y, double) { return y * (1 - y); }},
                  x.to(floating_type(x.dtype())));
}

Tensor logsigmoid(const Tensor& x) {
  return activate({.name = "logsigmoid",
                   .forward = MapOp::LogSigmoid,
                   .backward = MapOp::LogSigmoidBackward,
                   .slope = [](const Tensor& input, double) { return sigmoid(-input); }},
                  x);
}

}  // namespace hem

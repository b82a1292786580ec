#include <algorithm>
#include <hem/ops/activation.hpp>
#include <numbers>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

constexpr double inverse_root_two_pi = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

Tensor gelu_slope(const Tensor& x, const Activation& /*activation*/) {
  return 0.5 * (1 + erf(x / std::numbers::sqrt2)) + x * exp(-0.5 * x * x) * inverse_root_two_pi;
}

Tensor gelu_tanh_slope(const Tensor& input, const Activation& /*activation*/) {
  using formula::gelu_cubic, formula::gelu_linear, formula::gelu_reach;
  const Tensor x = clamp(input.to(compute_type(input.dtype())), -gelu_reach, gelu_reach);
  const Tensor cubic = gelu_cubic * x * x;
  const Tensor gate = sigmoid(x * (gelu_linear + cubic));
  return (gate * (1 + x * (1 - gate) * (gelu_linear + 3 * cubic))).to(input.dtype());
}

Tensor silu_slope(const Tensor& x, const Activation& /*activation*/) {
  const Tensor gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

Tensor mish_slope(const Tensor& x, const Activation& /*activation*/) {
  const Tensor gate = tanh(softplus(x, 1, INFINITY));
  return gate + x * sigmoid(x) * (1 - gate * gate);
}

Tensor softplus_slope(const Tensor& x, const Activation& activation) {
  const Tensor scaled = x * activation.parameter;
  return where(scaled > activation.upper, 1, sigmoid(scaled));
}

Tensor elu_slope(const Tensor& x, const Activation& activation) {
  return where(x > 0, 1, activation.parameter * exp(where(x > 0, 0, x)));
}
Tensor hardswish_slope(const Tensor& x, const Activation& /*activation*/) {
  return where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5));
}
Tensor logsigmoid_slope(const Tensor& x, const Activation& /*activation*/) { return sigmoid(-x); }
Tensor tanh_slope(const Tensor& y, const Activation& /*activation*/) { return 1 - y * y; }
Tensor sigmoid_slope(const Tensor& y, const Activation& /*activation*/) { return y * (1 - y); }

// The `slope` of a function that is made of straight pieces. The backward kernel gives it.
constexpr std::nullptr_t piecewise_linear = nullptr;

// An activation has one kernel for each pass. Under `create_graph` the backward pass uses `slope` instead, which is the
// derivative in recorded ops.
struct Kind {
  const char* name;
  Activation kernels;
  // With no default here, the compiler warns if it is left out, which would give a second derivative of 0.
  Tensor (*slope)(const Tensor& value, const Activation& activation);
  bool takes_integers = false;
};

constexpr Kind kinds[] = {
    {.name = "relu",
     .kernels = {.forward = MapOp::Relu, .backward = MapOp::ReluBackward, .reads_output = true},
     .slope = piecewise_linear,
     .takes_integers = true},
    {.name = "relu6",
     .kernels = {.forward = MapOp::Clamp, .backward = MapOp::Relu6Backward, .reads_output = true, .upper = 6},
     .slope = piecewise_linear,
     .takes_integers = true},
    {"leaky_relu", {MapOp::LeakyRelu, MapOp::LeakyReluBackward}, piecewise_linear},
    {"elu", {MapOp::Elu, MapOp::EluBackward}, elu_slope},
    {"gelu", {MapOp::Gelu, MapOp::GeluBackward}, gelu_slope},
    {"gelu", {MapOp::GeluTanh, MapOp::GeluTanhBackward}, gelu_tanh_slope},
    {"silu", {MapOp::Silu, MapOp::SiluBackward}, silu_slope},
    {"hardswish", {MapOp::Hardswish, MapOp::HardswishBackward}, hardswish_slope},
    {"hardsigmoid", {MapOp::Hardsigmoid, MapOp::HardsigmoidBackward}, piecewise_linear},
    {"mish", {MapOp::Mish, MapOp::MishBackward}, mish_slope},
    {"softplus", {MapOp::Softplus, MapOp::SoftplusBackward}, softplus_slope},
    {"logsigmoid", {MapOp::LogSigmoid, MapOp::LogSigmoidBackward}, logsigmoid_slope},
    {"tanh", {.forward = MapOp::Tanh, .backward = MapOp::TanhBackward, .reads_output = true}, tanh_slope},
    {"sigmoid", {.forward = MapOp::Sigmoid, .backward = MapOp::SigmoidBackward, .reads_output = true}, sigmoid_slope},
};

const Kind& kind_of(MapOp forward) {
  const Kind* found = std::ranges::find(kinds, forward, [](const Kind& kind) { return kind.kernels.forward; });
  if (found == std::end(kinds)) unhandled("MapOp of an activation", forward);
  return *found;
}

Tensor record_activation(const Kind& kind, const Activation& activation, const Tensor& x, Tensor result) {
  if (!needs_record(x)) return result;
  const bool reads_output = kind.kernels.reads_output;
  result = record_builtin(kind.name, std::move(result),
                          {.inputs = {x}, .saved = {reads_output ? Tensor() : x}, .keep_output = reads_output},
                          [&kind, activation](const Tensor& grad, const Context& context) {
                            const Tensor value = kind.kernels.reads_output ? context.output() : context.saved(0);
                            const auto fused = [&](OperandRef upstream) {
                              return elementwise(kind.name, kind.kernels.backward, value.dtype(),
                                                 {upstream, value, activation.parameter, activation.upper});
                            };
                            if (!is_grad_enabled()) return Gradients{fused(grad)};
                            // A piecewise linear function's slope has a derivative of 0. It is recorded all the same,
                            // so that the result still depends on the input, and asking for that derivative is no
                            // error.
                            const Tensor slope =
                                kind.slope != piecewise_linear
                                    ? kind.slope(value, activation)
                                    : record_builtin(kind.name, fused(1), {.inputs = {value}},
                                                     [](const Tensor&, const Context&) { return Gradients(1); });
                            return Gradients{grad * slope};
                          });
  return kind.kernels.forward == MapOp::Clamp ? with_changeable_output(std::move(result)) : result;
}

}  // namespace

Activation detail::activation_of(MapOp forward, double parameter) {
  Activation activation = kind_of(forward).kernels;
  activation.parameter = parameter;
  return activation;
}

Tensor detail::activated(const Activation& activation, const Tensor& x) {
  const Kind& kind = kind_of(activation.forward);
  if (is_tracing()) {
    return traced(activation.forward == MapOp::GeluTanh ? "gelu_tanh" : kind.name, {x},
                  {{"parameter", activation.parameter}, {"upper", activation.upper}});
  }
  require(is_floating_point(x.dtype()) || kind.takes_integers, kind.name, ": needs a floating-point tensor, got ",
          x.dtype(), "; convert it with to(DType::Float32)");
  return record_activation(
      kind, activation, x,
      elementwise(kind.name, activation.forward, x.dtype(), {x, activation.parameter, activation.upper}));
}

Tensor detail::recorded_as_activated(const Activation& activation, const Tensor& x) {
  return record_activation(kind_of(activation.forward), activation, x, wrap(array_of(x)));
}

Tensor relu(const Tensor& x) { return activated(activation_of(MapOp::Relu), x); }
Tensor relu6(const Tensor& x) { return activated(activation_of(MapOp::Clamp), x); }
Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return activated(activation_of(MapOp::LeakyRelu, negative_slope), x);
}
Tensor elu(const Tensor& x, double alpha) { return activated(activation_of(MapOp::Elu, alpha), x); }
Tensor silu(const Tensor& x) { return activated(activation_of(MapOp::Silu), x); }
Tensor hardswish(const Tensor& x) { return activated(activation_of(MapOp::Hardswish), x); }
Tensor hardsigmoid(const TensorArg& x) { return activated(activation_of(MapOp::Hardsigmoid), x); }
Tensor mish(const TensorArg& x) { return activated(activation_of(MapOp::Mish), x); }
Tensor logsigmoid(const Tensor& x) { return activated(activation_of(MapOp::LogSigmoid), x); }
Tensor tanh(const Tensor& x) { return activated(activation_of(MapOp::Tanh), x.to(floating_type(x.dtype()))); }
Tensor sigmoid(const Tensor& x) { return activated(activation_of(MapOp::Sigmoid), x.to(floating_type(x.dtype()))); }

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  switch (approximate) {
    case GeluApproximation::None:
      return activated(activation_of(MapOp::Gelu), x);
    case GeluApproximation::Tanh:
      return activated(activation_of(MapOp::GeluTanh), x.to(floating_type(x.dtype())));
  }
  unhandled("GeluApproximation", approximate);
}

Tensor softplus(const TensorArg& x, double beta, double threshold) {
  Activation activation = activation_of(MapOp::Softplus, beta);
  activation.upper = threshold;
  return activated(activation, x);
}

Tensor prelu(const TensorArg& x, const Tensor& weight) {
  if (is_tracing()) return traced("prelu", {x, weight});
  require_real("prelu", x, {weight});
  const int64_t channels = x.dim() > 1 ? x.size(1) : 1;
  require(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels), "prelu: an input of shape ",
          x.shape(), " needs one slope or ", channels, ", got shape ", weight.shape());
  const Tensor slopes = x.dim() > 1 ? along_channels(weight, x.dim()) : weight.reshape({});
  const auto rule = [](const Tensor& grad, const Context& context) {
    if (is_grad_enabled()) {
      const auto formula = [](const std::vector<Tensor>& in) { return where(in[0] > 0, in[0], in[0] * in[1]); };
      return differentiate_formula(formula, 2, grad, context);
    }
    const Tensor& input = context.saved(0);
    Gradients grads(2);
    if (context.needs_grad(0))
      grads[0] = elementwise("prelu", MapOp::LeakyReluBackward, grad.dtype(), {grad, input, context.saved(1)});
    if (context.needs_grad(1))
      grads[1] =
          elementwise_sum("prelu", MapOp::Multiply, grad.dtype(), {grad, minimum(input, 0)}, context.input_shape(1));
    return grads;
  };
  return record_builtin("prelu", elementwise("prelu", MapOp::LeakyRelu, x.dtype(), {x, slopes}),
                        {.inputs = {x, slopes}, .saved = {x, slopes}}, rule);
}

}  // namespace hem

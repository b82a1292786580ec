// From each kind of op back to its public function. The inputs and attributes are those that the function reports.

#include <algorithm>
#include <cmath>
#include <hem/ops/activation.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/ops/sampling.hpp>
#include <hem/ops/shaping.hpp>

#include "autograd/src/ops/fused.hpp"
#include "graph/src/program.hpp"

namespace hem::detail::graph {
namespace {

constexpr std::pair<std::string_view, MapOp> activations[] = {
    {"relu", MapOp::Relu}, {"relu6", MapOp::Clamp},         {"leaky_relu", MapOp::LeakyRelu},
    {"elu", MapOp::Elu},   {"gelu", MapOp::Gelu},           {"gelu_tanh", MapOp::GeluTanh},
    {"silu", MapOp::Silu}, {"hardswish", MapOp::Hardswish}, {"hardsigmoid", MapOp::Hardsigmoid},
    {"mish", MapOp::Mish}, {"softplus", MapOp::Softplus},   {"logsigmoid", MapOp::LogSigmoid},
    {"tanh", MapOp::Tanh}, {"sigmoid", MapOp::Sigmoid}};

Activation with_parameters(MapOp forward, const Op& op) {
  Activation activation = activation_of(forward, op.real("parameter"));
  activation.upper = op.real("upper");
  return activation;
}

// One op with its inputs.
struct Call {
  // An input, or an undefined tensor.
  Tensor operator[](std::size_t index) const { return index < inputs.size() ? inputs[index] : Tensor(); }
  TensorOrScalar operand(std::size_t index, std::string_view name) const {
    return (*this)[index].defined() ? TensorOrScalar(inputs[index]) : TensorOrScalar(op.number(name));
  }
  TensorOrScalar a() const { return operand(0, "a"); }
  TensorOrScalar b() const { return operand(1, "b"); }
  int64_t axis() const { return op.integer("axis"); }
  int64_t dims() const { return op.integer("dims"); }
  Ints axes() const { return op.list("axes"); }
  bool keepdim() const { return op.flag("keepdim"); }
  TensorOptions options() const { return {.dtype = op.choice<DType>("dtype"), .device = device}; }
  std::optional<int64_t> optional(std::string_view name) const {
    const std::optional<Scalar> number = op.optional(name);
    return number ? std::optional(number->to<int64_t>()) : std::nullopt;
  }
  // What freezing has fused into the op.
  const Activation* activation() const { return fused ? &*fused : nullptr; }

  const Op& op;
  const Tensors& inputs;
  Device device;
  std::optional<Activation> fused;
};

std::vector<AxisPad> axis_pads(const Op& op) {
  const Shape axes = op.shape("axes"), before = op.shape("before"), after = op.shape("after"),
              modes = op.shape("modes");
  std::vector<AxisPad> pads(axes.size());
  for (int64_t i = 0; i < axes.rank(); ++i) pads[i] = {axes[i], before[i], after[i], static_cast<PadMode>(modes[i])};
  return pads;
}

Tensor conv(const Call& call) {
  const Op& op = call.op;
  std::optional<PadMap> padding;
  if (op.has("axes"))
    padding.emplace("pad", Padding(axis_pads(op), op.number("value")), call[0].shape(), call[0].dtype());
  return convolution(call.dims(), call[0], call[1], call[2],
                     {.stride = op.list("stride"),
                      .padding = op.flag("same") ? ConvPadding(same) : ConvPadding(op.list("padding")),
                      .dilation = op.list("dilation"),
                      .groups = op.integer("groups"),
                      .padding_mode = op.list<PadMode>("padding_mode")},
                     padding ? &*padding : nullptr, call.activation(), /*moments=*/nullptr, call[3]);
}

Tensor conv_transpose(const Call& call) {
  const Op& op = call.op;
  return transposed_convolution(call.dims(), call[0], call[1], call[2],
                                {.stride = op.list("stride"),
                                 .padding = op.list("padding"),
                                 .output_padding = op.list("output_padding"),
                                 .groups = op.integer("groups"),
                                 .dilation = op.list("dilation"),
                                 .padding_mode = op.list<PadMode>("padding_mode")},
                                call.activation(), call[3]);
}

// A linear layer as a convolution with one tap, which has packed weights and an epilogue.
Tensor pointwise(const Call& call) {
  const auto as_line = [](const Tensor& rows) {
    return rows.defined() ? rows.reshape({1, -1, rows.size(-1)}).transpose(1, 2) : rows;
  };
  Shape shape = call[0].shape();
  shape[shape.rank() - 1] = call[1].size(0);
  const Tensor line = convolution(1, as_line(call[0]), call[1].unsqueeze(2), call[2], {}, /*input_padding=*/nullptr,
                                  call.activation(), /*moments=*/nullptr, as_line(call[3]));
  return line.transpose(1, 2).reshape(shape);
}

template <NormScope Scope>
Tensor norm_of_channels(const Call& call) {
  return channel_norm(Scope, call[0],
                      {.running_mean = call[3],
                       .running_var = call[4],
                       .weight = call[1],
                       .bias = call[2],
                       .training = call.op.flag("training"),
                       .momentum = call.op.real("momentum"),
                       .eps = call.op.real("eps")},
                      call.activation(), /*moments=*/nullptr, call[5]);
}

Tensor literal(const Call& call) {
  return is_floating_point(call.op.choice<DType>("dtype"))
             ? tensor(call.op.list<double>("values").values(), call.options())
             : tensor(call.op.list("values").values(), call.options());
}

template <auto Function>
Tensor unary(const Call& call) {
  return Function(call[0]);
}

template <Tensor (*Function)(const TensorOrScalar&, const TensorOrScalar&)>
Tensor binary(const Call& call) {
  return Function(call.a(), call.b());
}

template <Tensor (Tensor::*Method)(const Ints&, KeepDim) const>
Tensor reduction(const Call& call) {
  return (call[0].*Method)(call.axes(), call.keepdim());
}

using C = const Call&;

constexpr std::pair<std::string_view, Tensor (*)(const Call&)> functions[] = {
    {"conv", conv},
    {"conv_transpose", conv_transpose},
    {"pointwise", pointwise},
    {"linear", [](C c) { return linear(c[0], c[1], c[2]); }},
    {"matmul", [](C c) { return matmul(c[0], c[1]); }},
    {"pad", [](C c) { return pad_axes(c[0], axis_pads(c.op), c.op.number("value")); }},
    {"batch_norm", norm_of_channels<NormScope::Batch>},
    {"instance_norm", norm_of_channels<NormScope::Instance>},
    {"group_norm",
     [](C c) { return grouped_norm(c[0], c.op.integer("groups"), {c[1], c[2], c.op.real("eps")}, c.activation()); }},
    {"layer_norm", [](C c) { return layer_norm(c[0], c.op.shape("shape"), {c[1], c[2], c.op.real("eps")}); }},
    {"max_pool",
     [](C c) {
       return max_pool(c.dims(), c[0], c.op.list("kernel_size"),
                       {c.op.list("stride"), c.op.list("padding"), c.op.list("dilation"), c.op.flag("ceil_mode")});
     }},
    {"avg_pool",
     [](C c) {
       return avg_pool(
           c.dims(), c[0], c.op.list("kernel_size"),
           {c.op.list("stride"), c.op.list("padding"), c.op.flag("ceil_mode"), c.op.flag("count_include_pad")});
     }},
    {"adaptive_avg_pool", [](C c) { return adaptive_avg_pool(c.dims(), c[0], c.op.list("output_size")); }},
    {"adaptive_max_pool", [](C c) { return adaptive_max_pool(c.dims(), c[0], c.op.list("output_size")); }},
    {"interpolate",
     [](C c) {
       return interpolate(c[0], {c.op.list("size"), c.op.list<double>("scale_factor"),
                                 c.op.choice<InterpolateMode>("mode"), c.op.flag("align_corners")});
     }},
    {"grid_sample",
     [](C c) {
       return grid_sample(
           c[0], c[1],
           {c.op.choice<InterpolateMode>("mode"), c.op.choice<PadMode>("padding_mode"), c.op.flag("align_corners")});
     }},
    {"affine_grid", [](C c) { return affine_grid(c[0], c.op.shape("size"), c.op.flag("align_corners")); }},
    {"dropout",
     [](C c) { return drop("dropout", c[0], c.op.integer("drawn_axes"), c.op.real("p"), /*training=*/true); }},
    {"prelu", [](C c) { return prelu(c[0], c[1]); }},
    {"softmax", [](C c) { return softmax(c[0], c.axis()); }},
    {"log_softmax", [](C c) { return log_softmax(c[0], c.axis()); }},

    {"add", binary<operator+ >},
    {"sub", [](C c) { return c.a() - c.b(); }},
    {"mul", binary<operator*>},
    {"div", binary<operator/ >},
    {"maximum", binary<maximum>},
    {"minimum", binary<minimum>},
    {"==", [](C c) { return c.a() == c.b(); }},
    {"!=", [](C c) { return c.a() != c.b(); }},
    {"<", [](C c) { return c.a() < c.b(); }},
    {"<=", [](C c) { return c.a() <= c.b(); }},
    {"pow", [](C c) { return c[0].defined() ? pow(c[0], c.b()) : pow(c.op.number("a"), c[1]); }},
    {"where", [](C c) { return where(c[2], c.a(), c.b()); }},
    {"clamp", [](C c) { return clamp(c[0], c.op.optional("min"), c.op.optional("max")); }},
    {"lerp", [](C c) { return lerp(c[0], c[1], c.operand(2, "weight")); }},
    {"neg", [](C c) { return -c[0]; }},
    {"abs", unary<hem::abs>},
    {"sqrt", unary<hem::sqrt>},
    {"rsqrt", unary<hem::rsqrt>},
    {"exp", unary<hem::exp>},
    {"log", unary<hem::log>},
    {"log1p", unary<hem::log1p>},
    {"erf", unary<hem::erf>},
    {"sin", unary<hem::sin>},
    {"cos", unary<hem::cos>},
    {"atan", unary<hem::atan>},
    {"floor", unary<hem::floor>},
    {"round", unary<hem::round>},
    {"sign", unary<hem::sign>},

    {"sum", reduction<&Tensor::sum>},
    {"mean", reduction<&Tensor::mean>},
    {"max", reduction<&Tensor::max>},
    {"min", reduction<&Tensor::min>},
    {"argmax", reduction<&Tensor::argmax>},
    {"argmin", reduction<&Tensor::argmin>},
    {"any", reduction<&Tensor::any>},
    {"all", reduction<&Tensor::all>},
    {"var", [](C c) { return c[0].var(c.axes(), {c.op.real("correction"), c.keepdim()}); }},
    {"std", [](C c) { return c[0].std(c.axes(), {c.op.real("correction"), c.keepdim()}); }},
    {"norm", [](C c) { return c[0].norm(c.op.real("p"), c.axes(), c.keepdim()); }},
    {"cumsum", [](C c) { return c[0].cumsum(c.axis()); }},
    {"cumprod", [](C c) { return c[0].cumprod(c.axis()); }},
    {"argsort", [](C c) { return c[0].topk(c.op.integer("count"), c.axis(), c.op.flag("descending")).indices; }},

    {"reshape", [](C c) { return c[0].reshape(c.op.shape("shape")); }},
    {"flatten", [](C c) { return c[0].flatten(c.op.integer("start_dim"), c.op.integer("end_dim")); }},
    {"permute", [](C c) { return c[0].permute(c.op.shape("axes")); }},
    {"squeeze", [](C c) { return c[0].squeeze(c.axes()); }},
    {"unsqueeze", [](C c) { return c[0].unsqueeze(c.axis()); }},
    {"expand", [](C c) { return c[0].expand(c.op.shape("shape")); }},
    {"expand_copy", [](C c) { return expand_copy(c[0], c.op.shape("shape")); }},
    {"slice", [](C c) { return c[0].slice(c.axis(), c.optional("start"), c.optional("end"), c.op.integer("step")); }},
    {"select", [](C c) { return c[0].select(c.axis(), c.op.integer("index")); }},
    {"cat", [](C c) { return cat(c.inputs, c.axis()); }},
    {"flip", [](C c) { return c[0].flip(c.axes()); }},
    {"repeat", [](C c) { return c[0].repeat(c.op.shape("repeats")); }},
    {"roll", [](C c) { return c[0].roll(c.op.list("shifts"), c.axes()); }},
    {"pixel_shuffle", [](C c) { return pixel_shuffle(c[0], c.op.integer("factor")); }},
    {"pixel_unshuffle", [](C c) { return pixel_unshuffle(c[0], c.op.integer("factor")); }},
    {"index_select", [](C c) { return c[0].index_select(c.axis(), c[1]); }},
    {"embedding", [](C c) { return embedding(c[0], c[1], c.optional("padding_idx")); }},
    {"one_hot", [](C c) { return one_hot(c[0], c.op.integer("num_classes")); }},
    {"gather", [](C c) { return c[0].gather(c.axis(), c[1]); }},
    {"scatter", [](C c) { return c[0].scatter(c.axis(), c[1], c.operand(2, "source")); }},
    {"scatter_add", [](C c) { return c[0].scatter_add(c.axis(), c[1], c[2]); }},
    {"masked_select", [](C c) { return c[0].masked_select(c[1]); }},
    {"nonzero", [](C c) { return c[0].nonzero(); }},

    {"to", [](C c) { return c[0].to(c.op.choice<DType>("dtype")); }},
    {"to_device", [](C c) { return c[0].to(c.device); }},
    {"contiguous", [](C c) { return c[0].contiguous(c.op.choice<MemoryFormat>("format")); }},
    {"clone", [](C c) { return c[0].clone(); }},
    {"detach", [](C c) { return c[0].detach(); }},
    {"assign", [](C c) { return c[0].copy_(c[1]); }},

    {"literal", literal},
    {"full", [](C c) { return full(c.op.shape("shape"), c.op.number("value"), c.options()); }},
    {"full_like", [](C c) { return full_like(c[0], c.op.number("value")); }},
    {"arange", [](C c) { return arange(c.op.number("start"), c.op.number("end"), c.op.number("step"), c.options()); }},
    {"linspace",
     [](C c) { return linspace(c.op.real("start"), c.op.real("end"), c.op.integer("steps"), c.options()); }},
    {"rand", [](C c) { return rand(c.op.shape("shape"), c.options()); }},
    {"randn", [](C c) { return randn(c.op.shape("shape"), c.options()); }},
    {"randint",
     [](C c) { return randint(c.op.integer("low"), c.op.integer("high"), c.op.shape("shape"), c.options()); }},
    {"randperm", [](C c) { return randperm(c.op.integer("count"), c.options()); }},
    {"rand_like", [](C c) { return rand_like(c[0]); }},
    {"randn_like", [](C c) { return randn_like(c[0]); }},
};

}  // namespace

std::optional<Activation> activation_in(const Op& op) {
  for (const auto& [name, forward] : activations) {
    if (name == op.kind) return with_parameters(forward, op);
  }
  return std::nullopt;
}

std::string_view activation_name(MapOp forward) {
  for (const auto& [name, other] : activations) {
    if (other == forward) return name;
  }
  unhandled("MapOp of an activation", forward);
}

Tensor run_op(const Op& op, const Tensors& inputs, Device device) {
  if (op.repeat) return op.repeat(inputs);
  if (const std::optional<Activation> activation = activation_in(op)) return activated(*activation, inputs.at(0));
  Call call{op, inputs, device, std::nullopt};
  if (op.has("activation")) call.fused = with_parameters(op.choice<MapOp>("activation"), op);
  for (const auto& [kind, function] : functions) {
    if (kind == op.kind) return function(call);
  }
  fail("a graph cannot run the op ", op.kind);
}

}  // namespace hem::detail::graph

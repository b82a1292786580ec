#include <algorithm>
#include <cmath>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {
namespace {

// y = x * scale + shift, each with a value for each channel. Either may be undefined.
struct Affine {
  Tensor scale;
  Tensor shift;
};

// The axis of the result along which an op's constant weight and bias run, if it has such an axis.
std::optional<int64_t> channel_axis(const Editor& editor, const Node& node) {
  const auto is_fixed = [&](ValueId id) { return id == absent || editor.constant(id).defined(); };
  if (!is_fixed(node.input(1)) || !is_fixed(node.input(2))) return std::nullopt;
  const std::string_view kind = node.op.kind;
  const int64_t rank = editor[node.output()].shape.rank();
  if (kind == "conv" || kind == "conv_transpose") return rank - 1 - node.op.integer("dims");
  if (kind == "pointwise" || kind == "linear" || (kind == "layer_norm" && node.op.shape("shape").rank() == 1))
    return rank - 1;
  return kind == "batch_norm" || kind == "instance_norm" || kind == "group_norm" ? std::optional<int64_t>(1)
                                                                                 : std::nullopt;
}

std::optional<Affine> of_batch_norm(const Editor& editor, const Node& node) {
  if (node.op.flag("training")) return std::nullopt;
  Tensor parts[5];
  for (std::size_t i = 1; i < 5; ++i) {
    parts[i] = editor.constant(node.input(i));
    if (node.input(i) != absent && !parts[i].defined()) return std::nullopt;
  }
  const auto& [x, weight, bias, mean, variance] = parts;
  const Tensor deviation = sqrt(variance + node.op.real("eps"));
  const Tensor scale = weight.defined() ? weight / deviation : 1 / deviation;
  return Affine{scale, bias.defined() ? bias - mean * scale : -mean * scale};
}

// What the node does to its input on that side, if it is the same throughout each channel.
std::optional<Affine> affine_of(const Editor& editor, const Node& node, int side, int64_t axis, Device device) {
  const std::string_view kind = node.op.kind;
  const Value& x = editor[node.input(side)];
  if (kind == "batch_norm") return side == 0 && axis == 1 ? of_batch_norm(editor, node) : std::nullopt;
  const bool is_affine = kind == "add" || kind == "mul" || (side == 0 && (kind == "sub" || kind == "div"));
  if (!is_affine || editor[node.output()].shape != x.shape || editor[node.output()].dtype != x.dtype)
    return std::nullopt;
  const std::optional<double> number = editor.number(node, 1 - side);
  const Tensor other = number ? full({}, *number, {x.dtype, device}) : editor.constant(node.input(1 - side));
  if (!other.defined()) return std::nullopt;
  const int64_t own_axis = axis - x.shape.rank() + other.dim();
  if (other.numel() != (own_axis < 0 ? 1 : other.size(own_axis))) return std::nullopt;
  const Tensor values = other.to(x.dtype).flatten().expand({x.shape[axis]}).clone();
  if (kind == "add" || kind == "sub") return Affine{{}, kind == "add" ? values : -values};
  return Affine{kind == "mul" ? values : 1 / values, {}};
}

Tensor scaled_weight(const Node& node, const Tensor& weight, const Tensor& scale) {
  if (!weight.defined()) return scale;
  if (node.op.kind != "conv_transpose") {
    Shape column = Shape::filled(weight.dim(), 1);
    column[0] = -1;
    return weight * scale.reshape(column);
  }
  const int64_t groups = node.op.integer("groups"), outputs = weight.size(1);
  const Tensor grouped = weight.reshape({groups, weight.size(0) / groups, outputs, -1});
  return (grouped * scale.reshape({groups, 1, outputs, 1})).reshape(weight.shape());
}

bool fold_into(Editor& editor, Node& node, int side, Device device) {
  const Node* maker = editor.sole_maker(node.input(side));
  const std::optional<int64_t> axis = maker != nullptr ? channel_axis(editor, *maker) : std::nullopt;
  const std::optional<Affine> affine = axis ? affine_of(editor, node, side, *axis, device) : std::nullopt;
  if (!affine) return false;
  const auto& [scale, shift] = *affine;
  // An infinite scale would turn a zero among the weights into NaN.
  if (scale.defined() && !(scale.abs() < INFINITY).all().item<bool>()) return false;
  std::vector<ValueId> inputs = maker->inputs;
  inputs.resize(std::max<std::size_t>(inputs.size(), 3), absent);
  Tensor bias = editor.constant(inputs[2]);
  if (scale.defined()) inputs[1] = editor.add_constant(scaled_weight(*maker, editor.constant(inputs[1]), scale));
  if (scale.defined() && bias.defined()) bias = bias * scale;
  if (shift.defined()) bias = bias.defined() ? bias + shift : shift;
  inputs[2] = editor.add_constant(bias);
  editor.rewrite(node, maker->op, inputs);
  return true;
}

}  // namespace

void fold_scales(Editor& editor, Device device) {
  for (Node& node : editor.nodes()) {
    if (!fold_into(editor, node, 0, device)) fold_into(editor, node, 1, device);
  }
}

}  // namespace hem::detail::graph

// Each fused node takes the place of the last of its parts, where all of their inputs have been made.

#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {
namespace {

constexpr std::size_t residual_input = 3;

bool has_epilogue(const Op& op) { return op.kind == "conv" || op.kind == "conv_transpose" || op.kind == "pointwise"; }

void fuse_padding(Editor& editor, Node& node) {
  const Node* pad = node.op.kind == "conv" && !node.op.has("axes") ? editor.sole_maker(node.input(0), "pad") : nullptr;
  if (pad == nullptr) return;
  Op op = node.op;
  for (const Attribute& attribute : pad->op.attributes) op.set(attribute);
  std::vector<ValueId> inputs = node.inputs;
  inputs.front() = pad->input(0);
  editor.rewrite(node, op, inputs);
}

void fuse_residual(Editor& editor, Node& node) {
  for (const int side : {1, 0}) {
    const Node* conv = node.op.kind == "add" ? editor.sole_maker(node.input(side)) : nullptr;
    const ValueId other = node.input(1 - side);
    if (conv == nullptr || !has_epilogue(conv->op) || conv->op.has("activation") ||
        conv->input(residual_input) != absent)
      continue;
    const Value& sums = editor[conv->output()];
    if (other == absent || editor[other].shape != sums.shape || editor[other].dtype != sums.dtype) continue;
    if (conv->op.has("dims") && sums.shape.rank() != conv->op.integer("dims") + 2) continue;
    editor.rewrite(node, conv->op, {conv->input(0), conv->input(1), conv->input(2), other});
  }
}

void fuse_activation(Editor& editor, Node& node) {
  const std::optional<Activation> activation = activation_in(node.op);
  const Node* maker = activation ? editor.sole_maker(node.input(0)) : nullptr;
  if (!activation || maker == nullptr || maker->op.has("activation")) return;
  // The norms' kernels have no second parameter, and clamp from 0 only.
  const std::string_view kind = maker->op.kind;
  const bool suits_norm = activation->forward == MapOp::Clamp ? activation->parameter == 0 : activation->upper == 0;
  const bool is_norm = kind == "batch_norm" || kind == "instance_norm" || kind == "group_norm";
  if (!has_epilogue(maker->op) && !(is_norm && suits_norm)) return;
  Op op = maker->op;
  op.set({"activation", activation->forward});
  for (const Attribute& attribute : node.op.attributes) op.set(attribute);
  editor.rewrite(node, op, maker->inputs);
}

}  // namespace

void fuse_neighbours(Editor& editor) {
  for (Node& node : editor.nodes()) {
    for (const auto fuse : {fuse_padding, fuse_residual, fuse_activation}) fuse(editor, node);
  }
}

}  // namespace hem::detail::graph

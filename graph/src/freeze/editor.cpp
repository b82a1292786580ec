#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {

Editor::Editor(Program& program) : program_(program), makers_(program.values.size()), uses_(program.values.size()) {
  for (Node& node : program.nodes) {
    makers_[node.output()] = &node;
    for (const ValueId id : node.inputs) {
      if (id != absent) ++uses_[id];
    }
  }
  for (const ValueId id : program.outputs) ++uses_[id];
}

std::optional<double> Editor::number(const Node& node, int side) const {
  if (node.input(side) == absent) return node.op.real(side == 0 ? "a" : "b");
  const Tensor tensor = constant(node.input(side));
  return tensor.defined() && tensor.dim() == 0 ? std::optional(tensor.item<double>()) : std::nullopt;
}

Node* Editor::maker(ValueId id, std::string_view kind) const {
  Node* node = id == absent ? nullptr : makers_[id];
  return node != nullptr && (kind.empty() || node->op.kind == kind) ? node : nullptr;
}

ValueId Editor::add_constant(const Tensor& tensor) {
  if (!tensor.defined()) return absent;
  makers_.push_back(nullptr);
  uses_.push_back(0);
  return program_.add({.role = Role::Fixed, .tensor = tensor, .shape = tensor.shape(), .dtype = tensor.dtype()});
}

void Editor::rewrite(Node& node, Op op, std::vector<ValueId> inputs) {
  for (const ValueId id : inputs) {
    if (id != absent) ++uses_[id];
  }
  node.op = std::move(op);
  for (const ValueId id : std::exchange(node.inputs, std::move(inputs))) release(id);
}

// A node without users stays in the list as a blank, until the program is pruned.
void Editor::release(ValueId id) {
  if (id == absent || --uses_[id] > 0) return;
  program_.values[id].tensor = {};
  if (makers_[id] != nullptr) rewrite(*makers_[id], {{"unused"}}, {});
}

}  // namespace hem::detail::graph

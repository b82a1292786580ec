#include <algorithm>
#include <unordered_map>

#include "graph/src/program.hpp"
#include "layers/src/module_state.hpp"

namespace hem {
namespace {

struct CallOfGraph {
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const { return graph->run(inputs); }

  nn::Graph* graph;
};

}  // namespace

namespace detail {

const graph::Program& Programs::in_mode(bool training) const {
  const std::optional<graph::Program>& program = by_mode[training ? 1 : 0];
  if (!program) fail("the model could not be traced in ", training ? "training" : "eval", " mode: ", failure);
  return *program;
}

nn::Graph GraphAccess::make(Programs programs, const std::vector<Slot>& slots, bool training) {
  nn::Graph graph;
  graph.programs_ = std::make_shared<const Programs>(std::move(programs));
  for (const Slot& slot : slots) ModuleState::add_slot(graph, slot.key, slot.tensor, slot.is_parameter);
  graph.train(training);
  return graph;
}

std::vector<GraphAccess::Slot> GraphAccess::slots_of(const nn::Module& module) {
  std::vector<Slot> slots;
  ModuleState::visit_slots(module, [&](const std::string& key, Tensor& tensor, bool is_parameter) {
    slots.push_back({key, tensor, is_parameter, &tensor});
  });
  return slots;
}

const Programs& GraphAccess::programs(const nn::Graph& graph) {
  graph.require_not_moved_from();
  return *graph.programs_;
}

const nn::Graph* GraphAccess::as_graph(const nn::Traceable& model) {
  const auto* call = model.forward_.target<CallOfGraph>();
  return call != nullptr ? call->graph : nullptr;
}

}  // namespace detail

namespace nn {

using detail::GraphAccess, detail::require;

Tensor Graph::forward(const Tensor& x) {
  const std::vector<Tensor> outputs = run({x});
  require(outputs.size() == 1, "the graph has ", outputs.size(), " outputs; call run");
  return outputs.front();
}

std::vector<Tensor> Graph::run(const std::vector<Tensor>& inputs) {
  const bool training = is_training();
  return detail::graph::run(GraphAccess::programs(*this).in_mode(training), inputs, training);
}

Graph Graph::clone() const {
  std::unordered_map<const void*, Tensor> copies;
  const auto replace = [&](Tensor& tensor) {
    Tensor& copy = copies[&detail::impl_of(tensor)];
    if (!copy.defined()) copy = tensor.detach().clone().requires_grad_(tensor.requires_grad() && tensor.is_leaf());
    tensor = copy;
  };
  detail::Programs programs = GraphAccess::programs(*this);
  std::vector<GraphAccess::Slot> slots = GraphAccess::slots_of(*this);
  for (GraphAccess::Slot& slot : slots) replace(slot.tensor);
  for (std::optional<detail::graph::Program>& program : programs.by_mode) {
    if (!program) continue;
    for (detail::graph::Value& value : program->values) {
      if (value.tensor.defined() && value.role != detail::graph::Role::Fixed) replace(value.tensor);
    }
  }
  return GraphAccess::make(std::move(programs), slots, is_training());
}

std::vector<Shape> Graph::input_shapes() const {
  const detail::graph::Program& program = GraphAccess::programs(*this).in_mode(is_training());
  std::vector<Shape> shapes;
  shapes.reserve(program.inputs.size());
  for (const detail::graph::ValueId id : program.inputs) shapes.push_back(program.values[id].free_shape);
  return shapes;
}

std::string Graph::extra_repr() const {
  const detail::Programs& programs = GraphAccess::programs(*this);
  return programs.by_mode[is_training() ? 1 : 0] ? detail::text(programs.in_mode(is_training())) : programs.failure;
}

void Traceable::require_inputs(std::size_t given, std::size_t wanted) {
  require(given == wanted, "the model takes ", wanted, wanted == 1 ? " input" : " inputs", ", got ", given);
}

Traceable::Forward Traceable::forward_of(Layer& model) {
  if (auto* graph = dynamic_cast<Graph*>(&model)) return CallOfGraph{graph};
  return [&model](const std::vector<Tensor>& inputs) {
    require_inputs(inputs.size(), 1);
    return std::vector{model(inputs.front())};
  };
}

}  // namespace nn
}  // namespace hem

// From a traced Program to a file's messages.

#include <algorithm>
#include <hem/onnx.hpp>
#include <hem/tape.hpp>

#include "graph/src/onnx/builder.hpp"
#include "graph/src/trace/trace.hpp"

namespace hem::detail::onnx {
namespace {

using graph::Program, graph::Value, graph::ValueId;

constexpr int64_t written_opset = 20;

Term exported(const Export& node, const graph::Node& source) {
  require(!source.op.is_layer(), "it has a kernel of its own, or a generator or a gradient hook");
  require(!source.changes_state(), "it changes a buffer even in eval mode");
  for (const std::span<const Exporter> table : {math_exporters(), shape_exporters(), network_exporters()}) {
    const auto found = std::ranges::find(table, source.op.kind, &Exporter::first);
    if (found == table.end()) continue;
    Term result = found->second(node);
    node.require_rules_followed();
    return result;
  }
  fail("ONNX has no operator for its ", source.op.kind);
}

// A reader takes the weights for parameters, but for a norm's statistics. So any other tensor is a Constant.
void add_tensors(Builder& out, const Program& program, const nn::Module& model, std::vector<Term>& terms) {
  std::set<std::string> weights;
  for (const GraphAccess::Slot& slot : GraphAccess::slots_of(model)) {
    if (slot.is_parameter) weights.insert(slot.key);
  }
  for (const graph::Node& node : program.nodes) {
    for (std::size_t input = 3; node.op.kind == "batch_norm" && input < 5 && node.input(input) != graph::absent;
         ++input)
      weights.insert(program.values[node.input(input)].name);
  }
  for (std::size_t id = 0; id < terms.size(); ++id) {
    const Value& value = program.values[id];
    if (!value.tensor.defined()) continue;
    if (value.name.empty() || !weights.contains(value.name)) {
      terms[id] = out.constant(value.tensor);
      continue;
    }
    // Dots at the start are the builder's.
    terms[id] = {&out, value.name.starts_with('.') ? "_" + value.name : value.name, value.dtype};
    out.graph.initializers.push_back({terms[id].name, contiguous(to_device(array_of(value.tensor), Device()))});
  }
}

// Such as "input", or "input_1" among several.
ValueInfo described(const Program& program, const std::vector<ValueId>& list, std::size_t index, const char* stem) {
  const Value& value = program.values[list[index]];
  ValueInfo info{list.size() == 1 ? stem : text(stem, '_', index), code_of(value.dtype), value.free_shape};
  while (std::ranges::count(program.values, info.name, &Value::name) > 0) info.name += '_';
  for (int64_t axis = 0; axis < value.shape.rank(); ++axis)
    info.axis_names.push_back(axis == 0 && value.is_batched ? "batch" : text(info.name, "_axis_", axis));
  return info;
}

void drop_unused_nodes(GraphProto& graph) {
  std::set<std::string> used;
  for (const ValueInfo& output : graph.outputs) used.insert(output.name);
  std::vector<NodeProto> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](const std::string& name) { return used.contains(name); })) continue;
    used.insert(node->inputs.begin(), node->inputs.end());
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

GraphProto graph_of(const Program& program, const nn::Module& model) {
  Builder out;
  std::vector<Term> terms(program.values.size());
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const ValueInfo& info = out.graph.inputs.emplace_back(described(program, program.inputs, i, "input"));
    terms[program.inputs[i]] = {&out, info.name, program.values[program.inputs[i]].dtype};
  }
  add_tensors(out, program, model, terms);
  for (const graph::Node& node : program.nodes) {
    try {
      terms[node.output()] = exported(Export(out, program, terms, node), node);
    } catch (const Error& error) {
      fail("cannot export ", node.place.empty() ? "the model" : node.place, ": ", error.what());
    }
  }
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    terms[program.outputs[i]].then("Identity");
    out.graph.nodes.back().outputs = {
        out.graph.outputs.emplace_back(described(program, program.outputs, i, "output")).name};
  }
  drop_unused_nodes(out.graph);
  return std::move(out.graph);
}

}  // namespace
}  // namespace hem::detail::onnx

void hem::onnx::save(const nn::Traceable& model, const OneOrList<Tensor>& examples, const std::filesystem::path& path,
                     const nn::TraceOptions& options) {
  const detail::graph::Program program = detail::graph::trace_program(
      model, examples.values(),
      {.training = false, .free_image_size = options.free_image_size, .finds_free_shapes = true});
  const NoGrad no_grad;
  detail::onnx::write_model({.graph = detail::onnx::graph_of(program, detail::GraphAccess::module(model)),
                             .opset = detail::onnx::written_opset,
                             .producer = "hem",
                             .unsupported = {}},
                            path);
}

// From a file's messages to a Graph: choosing the outputs, checking what they need, and sorting the weights into
// parameters, buffers and constants.

#include <algorithm>
#include <array>
#include <hem/onnx.hpp>
#include <map>

#include "graph/src/onnx/operators.hpp"
#include "io/src/file.hpp"

namespace hem::detail::onnx {
namespace {

using graph::absent, graph::Program, graph::Role, graph::ValueId;
using Names = std::set<std::string>;
using Type = AttributeProto::Type;

// These two have no function, since they are dealt with here.
constexpr Operator structural_operators[] = {
    {"Constant", nullptr, "value value_float value_floats value_int value_ints"},
    {"If", nullptr, "then_branch else_branch", 0, all}};

std::array<std::span<const Operator>, 4> tables() {
  return {math_operators(), shape_operators(), network_operators(), structural_operators};
}

const Operator* find_operator(const NodeProto& node) {
  for (const std::span<const Operator> table : tables()) {
    const auto found = std::ranges::find(table, node.type, &Operator::name);
    if (found != table.end() && (node.domain.empty() || node.domain == "ai.onnx")) return &*found;
  }
  return nullptr;
}

std::string value_text(const AttributeProto& attribute) {
  if (attribute.type == Type::Integer) return text(attribute.integers.front());
  if (attribute.type == Type::Real) return text(attribute.reals.front());
  return attribute.type == Type::Integers ? text(Shape(attribute.integers)) : attribute.text;
}

// What is wrong with the attribute, or nothing.
std::string objection(const Operator& known, const AttributeProto& attribute) {
  const std::string list = text(' ', known.attributes, ' ');
  if (list.find(text(' ', attribute.name, ' ')) != std::string::npos) return "";
  const std::size_t start = list.find(text(' ', attribute.name, '='));
  if (start == std::string::npos) return text(known.name, " with the attribute ", attribute.name);
  const std::size_t first = start + attribute.name.size() + 2;
  const std::string allowed = text('|', list.substr(first, list.find(' ', first) - first), '|');
  const bool is_allowed = allowed.find(text('|', value_text(attribute), '|')) != std::string::npos;
  return is_allowed ? "" : text(known.name, " with ", attribute.name, " = ", value_text(attribute));
}

// The node's inputs, and then what its branches take from outside themselves.
std::vector<std::string> names_read_by(const NodeProto& node) {
  std::vector<std::string> names = node.inputs;
  Names listed(names.begin(), names.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    Names inside{""};
    for (const TensorProto& weight : attribute.graph->initializers) inside.insert(weight.name);
    const auto read = [&](const std::string& name) {
      if (inside.insert(name).second && listed.insert(name).second) names.push_back(name);
    };
    for (const NodeProto& inner : attribute.graph->nodes) {
      std::ranges::for_each(names_read_by(inner), read);
      inside.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const ValueInfo& output : attribute.graph->outputs) read(output.name);
  }
  return names;
}

// The nodes that the outputs need. Their unused later outputs lose their names.
std::vector<NodeProto> needed_nodes(const GraphProto& graph, Names needed) {
  std::vector<NodeProto> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    std::ranges::replace_if(nodes.emplace_back(*node).outputs, std::not_fn(is_needed), "");
    for (const std::string& name : names_read_by(*node)) needed.insert(name);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

std::vector<std::string> output_names(const GraphProto& graph) {
  std::vector<std::string> names;
  names.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) names.push_back(output.name);
  return names;
}

// A head is a product with a weight, with perhaps a bias and a last activation after it.
std::string before_head(const GraphProto& graph, const std::string& output) {
  Names weights;
  for (const TensorProto& weight : graph.initializers) weights.insert(weight.name);
  for (const NodeProto& node : graph.nodes) {
    const bool only_moves = node.type == "Transpose" || node.type == "Identity";
    if (only_moves && node.inputs.size() == 1 && weights.contains(node.inputs.front()))
      weights.insert(node.outputs.begin(), node.outputs.end());
  }
  std::string name = output;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, name) == 0) continue;
    std::vector<std::string> computed = node->inputs;
    std::erase_if(computed, [&](const std::string& input) { return weights.contains(input) || input.empty(); });
    if (computed.size() != 1) break;
    name = computed.front();
    if (node->type == "Gemm" || node->type == "MatMul") return name;
    if (!Names{"Add", "Identity", "Softmax", "LogSoftmax", "Sigmoid"}.contains(node->type)) break;
  }
  return output;
}

// Moves the data to one device, and does the work of half types in Float32.
Tensors run_operator(const Operator& known, const LoadedNode& node, Tensors inputs, const graph::RunContext& context) {
  const std::span<Tensor> data = std::span(inputs).first(std::min(inputs.size(), known.data_inputs));
  Device device;
  std::optional<DType> half;
  for (const Tensor& input : data) {
    if (input.defined() && !input.device().is_cpu()) device = input.device();
    if (input.defined() && is_floating_point(input.dtype()) && element_size(input.dtype()) == 2 &&
        !known.name.starts_with("Cast"))
      half = input.dtype();
  }
  for (Tensor& input : data) {
    if (input.defined()) input = input.to(device).to(half == input.dtype() ? DType::Float32 : input.dtype());
  }
  Tensors outputs;
  Tensor first = known.run({node, inputs, context, outputs});
  outputs.insert(outputs.begin(), std::move(first));
  outputs.resize(node.proto.outputs.size());
  for (Tensor& output : outputs) {
    if (half && output.defined() && output.dtype() == DType::Float32) output = output.to(*half);
  }
  return outputs;
}

Tensor constant_of(const NodeProto& node) {
  require(node.attributes.size() == 1 && node.outputs.size() == 1, "a Constant needs one value");
  const AttributeProto& value = node.attributes.front();
  if (value.type == Type::Tensor) return value.tensor.array.defined() ? wrap(value.tensor.array) : zeros({});
  const Tensor list =
      value.type == Type::Real || value.type == Type::Reals ? tensor(value.reals) : tensor(value.integers);
  return value.type == Type::Real || value.type == Type::Integer ? list.squeeze() : list;
}

// Makes the Program of the main graph, or of a branch.
class Importer {
 public:
  Importer(ModelProto& model, const GraphProto& graph, const std::vector<std::string>& outputs)
      : model_(model),
        graph_(graph),
        outputs_(outputs),
        nodes_(needed_nodes(graph, {outputs.begin(), outputs.end()})) {}

  void add_input(graph::Value value, bool is_known) {
    value.role = Role::Input;
    program_.inputs.push_back(define(std::move(value), is_known));
  }

  // Without `has_state`, all weights are constants.
  Program finish(bool has_state) {
    add_weights(has_state);
    for (NodeProto& node : nodes_) add_node(node);
    for (const std::string& name : outputs_) program_.outputs.push_back(find(name));
    program_.prune();
    return std::move(program_);
  }

  std::vector<GraphAccess::Slot> slots;
  bool is_for_training = false;

 private:
  ValueId define(graph::Value value, bool is_known) {
    const std::string name = value.name;
    const ValueId id = program_.add(std::move(value));
    require(name.empty() || ids_.emplace(name, id).second, "two values are called \"", name, '"');
    is_known_.push_back(is_known);
    return id;
  }

  ValueId find(const std::string& name) const {
    const auto found = ids_.find(name);
    require(found != ids_.end(), "no input, weight or earlier node gives the value \"", name, '"');
    return found->second;
  }

  // The weights and constants that lead to an argument on the host, such as the scales of a Resize.
  Names host_arguments() const {
    Names from_data, names;
    for (const ValueId id : program_.inputs) from_data.insert(program_.values[id].name);
    const auto is_data = [&](const std::string& name) { return from_data.contains(name); };
    for (const NodeProto& node : nodes_) {
      if (node.type != "Shape" && node.type != "Size" && std::ranges::any_of(node.inputs, is_data))
        from_data.insert(node.outputs.begin(), node.outputs.end());
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      const Operator* known = find_operator(*node);
      if (known == nullptr || node->type == "Shape" || node->type == "Size" || node->type == "CastLike") continue;
      const bool feeds_host = std::ranges::any_of(
          node->outputs, [&](const std::string& name) { return !name.empty() && names.contains(name); });
      for (std::size_t i = feeds_host ? 0 : known->data_inputs; i < node->inputs.size(); ++i) {
        if (!is_data(node->inputs[i])) names.insert(node->inputs[i]);
      }
    }
    return names;
  }

  // Exporters store plain numbers as weights of rank 0. TorchScript's writes a weight that equals an earlier one as an
  // Identity of that, but the two must learn apart.
  void add_weights(bool has_state) {
    std::vector<TensorProto> weights = graph_.initializers;
    std::map<std::string, Array> by_name;
    int64_t room_for_copies = 1 << 24;  // so that a small file cannot ask for all memory
    for (const TensorProto& weight : weights) {
      by_name[weight.name] = weight.array;
      room_for_copies += weight.array.defined() ? 4 * weight.array.bytes() : 0;
    }
    std::erase_if(nodes_, [&](const NodeProto& node) {
      if (node.type != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
          model_.producer != "pytorch")
        return false;
      const auto found = by_name.find(node.inputs.front());
      if (found == by_name.end() || !found->second.defined()) return false;
      room_for_copies -= found->second.bytes();
      if (room_for_copies < 0) return false;
      weights.push_back({node.outputs.front(), copy_of(found->second, found->second.layout())});
      return true;
    });
    const Names arguments = host_arguments();
    Names used(outputs_.begin(), outputs_.end()), statistics;
    for (const NodeProto& node : nodes_) {
      for (const std::string& name : names_read_by(node)) used.insert(name);
      if (node.type == "BatchNormalization" && node.inputs.size() == 5)
        statistics.insert({node.inputs[3], node.inputs[4]});
    }
    for (const auto& [name, array, element_type] : weights) {
      if (!used.contains(name)) continue;
      if (!array.defined()) model_.unsupported.insert(element_type_name(element_type));
      const Tensor weight = array.defined() ? wrap(array) : zeros({});
      const bool is_state = has_state && is_floating_point(weight.dtype()) && !arguments.contains(name) &&
                            (weight.dim() > 0 || model_.producer == "hem");
      if (is_state)
        slots.push_back({name, weight.requires_grad_(!statistics.contains(name)), !statistics.contains(name)});
      define({.role = is_state ? Role::State : Role::Fixed, .tensor = weight, .name = name}, !is_state);
    }
  }

  void check(const NodeProto& node, const Operator* known) {
    if (known == nullptr) {
      model_.unsupported.insert(text("the operator ", node.domain, node.domain.empty() ? "" : ".", node.type));
      return;
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (const std::string problem = objection(*known, attribute); !problem.empty())
        model_.unsupported.insert(problem);
      if (attribute.type == Type::Tensor && !attribute.tensor.array.defined())
        model_.unsupported.insert(element_type_name(attribute.tensor.element_type));
    }
    for (std::size_t i = known->outputs; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty())
        model_.unsupported.insert(
            text(node.type, " with more than ", known->outputs, known->outputs == 1 ? " output" : " outputs"));
    }
  }

  // Each branch takes all of the node's inputs, of which the first is the condition.
  decltype(graph::Op::call) branches(const NodeProto& node, const std::vector<std::string>& names) {
    const auto import = [&](const char* which) {
      const AttributeProto* found = node.find(which);
      require(found != nullptr && found->graph && found->graph->outputs.size() == node.outputs.size() &&
                  node.inputs.size() == 1 && !names.front().empty(),
              "an If lacks its condition, or a branch with its outputs");
      Importer branch(model_, *found->graph, output_names(*found->graph));
      for (const std::string& name : names) branch.add_input({.name = name}, is_known_[find(name)]);
      return std::make_shared<const Program>(branch.finish(/*has_state=*/false));
    };
    return [yes = import("then_branch"), no = import("else_branch")](const Tensors& inputs,
                                                                     const graph::RunContext& context) {
      return interpret(inputs.front().item<bool>() ? *yes : *no, inputs, context);
    };
  }

  bool has_running_statistics(const NodeProto& node) const {
    const auto is_buffer = [&](const std::string& name) { return program_.values[find(name)].role == Role::State; };
    return node.type == "BatchNormalization" && node.inputs.size() == 5 && is_buffer(node.inputs[3]) &&
           is_buffer(node.inputs[4]);
  }

  void note_training(const NodeProto& node) {
    const AttributeProto* mode = has_running_statistics(node) ? node.find("training_mode") : nullptr;
    is_for_training |= mode != nullptr && value_text(*mode) != "0";
    if (node.type != "Dropout" || node.inputs.size() < 3 || node.inputs[2].empty()) return;
    const Tensor& flag = program_.values[find(node.inputs[2])].tensor;
    is_for_training |= flag.defined() && flag.any().item<bool>();
  }

  void add_node(NodeProto& proto) {
    const Operator* known = find_operator(proto);
    check(proto, known);
    if (proto.type == "Constant") {
      const Tensor value = constant_of(proto);
      define({.role = Role::Fixed, .tensor = value, .name = proto.outputs.front()}, /*is_known=*/true);
      return;
    }
    note_training(proto);
    const std::vector<std::string> names = names_read_by(proto);
    graph::Node node{
        .op = {},
        .inputs = {},
        .place = text("node \"", proto.name.empty() ? proto.outputs.front() : proto.name, "\" (", proto.type, ')')};
    std::vector<bool> is_known;
    for (const std::string& name : names) {
      node.inputs.push_back(name.empty() ? absent : find(name));
      is_known.push_back(name.empty() || is_known_[node.inputs.back()]);
    }
    const bool gives_known =
        proto.type == "Shape" || proto.type == "Size" ||
        (std::ranges::count(is_known, false) == 0 && !proto.type.starts_with("Random") && proto.type != "Dropout");
    for (const std::string& name : proto.outputs) node.outputs.push_back(define({.name = name}, gives_known));
    if (known == nullptr) return;
    node.op.kind = known->name;
    for (const AttributeProto& attribute : proto.attributes) {
      if (const std::string value = value_text(attribute); !value.empty())
        node.op.details += text(node.op.details.empty() ? "" : ", ", attribute.name, '=', value);
    }
    if (proto.type == "If") {
      node.op.call = branches(proto, names);
    } else {
      const bool has_statistics = has_running_statistics(proto);
      node.op.call = [known, loaded = std::make_shared<const LoadedNode>(
                                 LoadedNode{std::move(proto), model_.opset, is_known, has_statistics})](
                         const Tensors& inputs, const graph::RunContext& context) {
        return run_operator(*known, *loaded, inputs, context);
      };
    }
    program_.nodes.push_back(std::move(node));
  }

  ModelProto& model_;
  const GraphProto& graph_;
  std::vector<std::string> outputs_;
  std::vector<NodeProto> nodes_;
  Program program_;
  std::map<std::string, ValueId> ids_;
  std::vector<bool> is_known_;
};

nn::Graph import_model(ModelProto model, const hem::onnx::LoadOptions& options) {
  std::vector<std::string> outputs = options.outputs.empty() ? output_names(model.graph) : options.outputs;
  require(!outputs.empty(), "the graph has no outputs");
  if (options.headless) outputs = {before_head(model.graph, outputs.front())};
  Importer importer(model, model.graph, outputs);
  Names weights;
  for (const TensorProto& weight : model.graph.initializers) weights.insert(weight.name);
  std::vector<bool> has_rank;
  for (const ValueInfo& input : model.graph.inputs) {
    if (weights.contains(input.name)) continue;
    const std::optional<DType> dtype = dtype_of_code(input.element_type);
    if (!dtype) model.unsupported.insert(element_type_name(input.element_type));
    const Shape shape = input.shape.value_or(Shape());
    importer.add_input(
        {.name = input.name, .shape = shape, .free_shape = shape, .dtype = dtype.value_or(DType::Float32)},
        /*is_known=*/false);
    has_rank.push_back(input.shape.has_value());
  }
  const auto require_supported = [&] {
    std::string list;
    for (const std::string& what : model.unsupported) list += (list.empty() ? "" : "; ") + what;
    require(list.empty(), "hem does not support ", list);
  };
  Program program;
  try {
    program = importer.finish(/*has_state=*/true);
  } catch (const Error&) {
    require_supported();  // which is the likelier cause
    throw;
  }
  require_supported();
  program.entry = entry_for(std::move(has_rank));
  return GraphAccess::make({.by_mode = {program, program}, .failure = {}}, importer.slots, importer.is_for_training);
}

}  // namespace
}  // namespace hem::detail::onnx

namespace hem::onnx {

nn::Graph load(const std::filesystem::path& path, const LoadOptions& options) {
  detail::onnx::ModelProto model = detail::onnx::read_model(path);
  return detail::io::with_error_prefix(path.string(),
                                       [&] { return detail::onnx::import_model(std::move(model), options); });
}

std::vector<std::string> operators() {
  std::vector<std::string> names;
  for (const auto table : detail::onnx::tables()) {
    for (const detail::onnx::Operator& known : table) names.emplace_back(known.name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace hem::onnx

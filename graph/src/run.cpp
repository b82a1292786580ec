// Running a Program. Each node calls a public op, so the tape and an outer trace see what they would of the model.

#include <algorithm>

#include "graph/src/program.hpp"
#include "graph/src/trace/recording.hpp"

namespace hem::detail::graph {
namespace {

class Interpreter {
 public:
  Interpreter(const Program& program, const Tensors& inputs, const RunContext& context)
      : program_(program), context_(context), device_(program.device_for(inputs)), slots_(program.values.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) define(program.inputs[i], inputs[i]);
  }

  void run(const Node& node) {
    Tensors results;
    try {
      results = apply(node);
    } catch (const Error& error) {
      fail(node.place, node.place.empty() ? "" : ": ", error.what());
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) define(node.outputs[i], results.at(i));
    for (const ValueId id : node.last_uses) slots_[id] = {};
  }

  Tensor output(ValueId id) const {
    return (program_.values[id].tensor.defined() ? argument(id).clone() : slots_[id]).to(device_);
  }

 private:
  Tensor argument(ValueId id) const {
    if (id == absent) return {};
    const Value& value = program_.values[id];
    if (recording_ != nullptr && value.role == Role::Fixed) recording_->note_fixed(value.tensor);
    return value.tensor.defined() ? value.tensor : slots_[id];
  }

  // What the model made in its own dtype follows when the graph is converted.
  DType followed(DType dtype) const {
    const auto state = std::ranges::find(program_.values, Role::State, &Value::role);
    return state != program_.values.end() && is_floating_point(dtype) && dtype == state->dtype ? state->tensor.dtype()
                                                                                               : dtype;
  }

  Tensors apply(const Node& node) const {
    Tensors arguments;
    for (const ValueId id : node.inputs) {
      arguments.push_back(argument(id));
      // An ONNX operator moves its own constants, since it reads some on the host.
      if (id != absent && program_.values[id].tensor.defined() && !node.op.call)
        arguments.back() = arguments.back().to(device_);
    }
    const GradMode mode(is_grad_enabled() && !node.no_grad);
    if (recording_ != nullptr) recording_->note_place(node.place);
    if (recording_ != nullptr && node.op.is_layer()) return {recording_->apply(node.op, arguments)};
    if (node.op.call) return node.op.call(arguments, context_);
    const bool is_converted = node.op.kind != "to" && node.op.has("dtype") &&
                              followed(node.op.choice<DType>("dtype")) != node.op.choice<DType>("dtype");
    if (node.rules.empty() && !is_converted) return {run_op(node.op, arguments, device_)};
    Op op = node.op;
    for (const SizeRule& rule : node.rules) op.attributes[rule.attribute].values[rule.element] = rule.evaluate(sizes_);
    if (is_converted) op.set({"dtype", followed(op.choice<DType>("dtype"))});
    return {run_op(op, arguments, device_)};
  }

  void define(ValueId id, const Tensor& tensor) {
    slots_[id] = tensor;
    while (sizes_.size() < program_.reads.size() && program_.reads[sizes_.size()].value == id) {
      const SizeRead& read = program_.reads[sizes_.size()];
      const Shape& traced = program_.values[id].shape;
      sizes_.push_back(tensor.size(read.axis));
      require(read.is_free || sizes_.back() == traced[read.axis], "the model reads the size of axis ", read.axis,
              " of a tensor that had shape ", traced, " in the trace, and has ", array_of(tensor).shape,
              " now; pass an input like the example, or for other image sizes trace with {.free_image_size = true}");
    }
  }

  const Program& program_;
  RunContext context_;
  Device device_;
  Tensors slots_;
  std::vector<int64_t> sizes_;  // of the reads so far
  Recording* recording_ = Recording::current();
};

}  // namespace

Tensors interpret(const Program& program, const Tensors& inputs, const RunContext& context) {
  Interpreter interpreter(program, inputs, context);
  for (const Node& node : program.nodes) interpreter.run(node);
  if (Recording* recording = Recording::current()) recording->note_place("");
  Tensors outputs;
  for (const ValueId id : program.outputs) outputs.push_back(interpreter.output(id));
  return outputs;
}

Tensors run(const Program& program, const Tensors& inputs, bool training) {
  require(inputs.size() == program.inputs.size(), "the model takes ", program.inputs.size(),
          program.inputs.size() == 1 ? " input" : " inputs", ", got ", inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& wanted = program.values[program.inputs[i]];
    const Array& given = array_of(inputs[i]);
    // A graph that has been converted to another floating-point dtype takes that one.
    require(given.dtype == wanted.dtype || (is_floating_point(given.dtype) && is_floating_point(wanted.dtype)),
            "input ", i, " must be ", wanted.dtype, ", got ", given.dtype);
    require(program.entry || given.rank() == wanted.shape.rank(), "input ", i, " needs ", wanted.shape.rank(),
            " axes, like the example of shape ", wanted.shape, ", got shape ", given.shape);
  }
  return program.entry ? program.entry(program, inputs, training) : interpret(program, inputs, {.training = training});
}

}  // namespace hem::detail::graph

// Checks a loaded graph's inputs against their declarations.
//
// Most files are exported with a fixed batch size, which is then part of their constants, but training needs another.
// Such a graph takes any batch all the same. Where reading that constant as the batch size gives the same results on a
// trial, it runs the batch at once. Otherwise it runs parts of the file's size in turn.

#include <algorithm>
#include <mutex>

#include "graph/src/onnx/operators.hpp"
#include "graph/src/trace/recording.hpp"

namespace hem::detail::onnx {
namespace {

using graph::Program;

// The size that all inputs declare for their first axis, or else 0.
int64_t fixed_batch(const Program& program) {
  int64_t batch = 0;
  for (const graph::ValueId id : program.inputs) {
    const Shape& shape = program.values[id].shape;
    if (shape.rank() < 2 || shape[0] <= 0 || (batch != 0 && shape[0] != batch)) return 0;
    batch = shape[0];
  }
  return batch;
}

void require_declared(const graph::Value& declared, const Shape& given, int64_t first_axis) {
  bool fits = given.rank() == declared.shape.rank();
  for (int64_t axis = first_axis; fits && axis < given.rank(); ++axis)
    fits = declared.shape[axis] < 0 || declared.shape[axis] == given[axis];
  require(fits, "the input \"", declared.name, "\" must have shape ", declared.shape,
          std::ranges::count(declared.shape, -1) > 0 ? ", with any size for -1" : "", ", got ", given);
}

// A short last part is filled up with repeats.
Tensors in_parts(const Program& program, const Tensors& inputs, bool training, int64_t part_size) {
  const int64_t batch = inputs.front().size(0);
  require(batch > 0, "the file's batch size is ", part_size, ", and it cannot take an empty batch");
  std::vector<Tensors> parts(program.outputs.size());
  for (int64_t first = 0; first < batch; first += part_size) {
    const int64_t count = std::min(part_size, batch - first);
    Tensors part;
    for (const Tensor& input : inputs)
      part.push_back(pad_axes(input.slice(0, first, first + count), {{0, 0, part_size - count, PadMode::Circular}}));
    const Tensors outputs = interpret(program, part, {.training = training, .is_part = true});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      require(outputs[i].dim() > 0 && outputs[i].size(0) == part_size, "the file's batch size is ", part_size, ", got ",
              batch);
      parts[i].push_back(outputs[i].slice(0, 0, count));
    }
  }
  Tensors outputs;
  for (const Tensors& of_output : parts) outputs.push_back(cat(of_output));
  return outputs;
}

bool runs_at_once(const Program& program, const Tensors& like, int64_t file_batch) try {
  const Installed<Tracer> no_trace(nullptr);
  const Installed<StepObserver> no_capture(nullptr);
  const NoGrad no_grad;
  Generator generator;
  Tensors inputs;
  for (const Tensor& input : like) {
    Shape shape = input.shape();
    shape[0] = 2 * file_batch;
    inputs.push_back((randn(shape, {.device = input.device()}, generator).abs() * 2).to(input.dtype()));
  }
  // Outputs that are the same for all samples would prove nothing.
  const auto agree = [](const Tensor& whole, const Tensor& parts) {
    const Tensor exact = parts.to(DType::Float64);
    const Tensor tolerance = minimum(1e-4 * exact.abs().max(), 0.1 * (exact - exact.flip(0)).abs().max());
    return whole.shape() == parts.shape() && ((whole - exact).abs().max() < tolerance).item<bool>();
  };
  return std::ranges::equal(interpret(program, inputs, {.file_batch = file_batch, .batch = 2 * file_batch}),
                            in_parts(program, inputs, false, file_batch), agree);
} catch (const Error&) {
  return false;
}

}  // namespace

decltype(Program::entry) entry_for(std::vector<bool> has_rank) {
  struct Trial {
    std::once_flag done;
    bool runs_at_once = false;
  };
  return [has_rank = std::move(has_rank), trial = std::make_shared<Trial>()](const Program& program,
                                                                             const Tensors& inputs, bool training) {
    const int64_t file_batch = fixed_batch(program);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (has_rank[i])
        require_declared(program.values[program.inputs[i]], array_of(inputs[i]).shape, file_batch > 0 ? 1 : 0);
    }
    const int64_t batch = file_batch > 0 ? inputs.front().size(0) : 0;
    for (const Tensor& input : inputs)
      require(file_batch == 0 || input.size(0) == batch, "the inputs differ in their batch size");
    if (batch == file_batch) return interpret(program, inputs, {.training = training});
    std::call_once(trial->done, [&] { trial->runs_at_once = runs_at_once(program, inputs, file_batch); });
    if (trial->runs_at_once) return interpret(program, inputs, {training, file_batch, batch});
    // No trace can hold a loop over the batch, so to a probe the size is fixed.
    const graph::Recording* recording = graph::Recording::current();
    require(recording == nullptr || recording->folds(), "the file's batch size is ", file_batch,
            ", so a trace needs an example of that size");
    return in_parts(program, inputs, training, file_batch);
  };
}

}  // namespace hem::detail::onnx

// One recording cannot tell which of its numbers came from sizes. So a model that reads any is recorded again on inputs
// of other shapes, the probes, which costs next to nothing as their ops are only rehearsed. The ops must be the same in
// all of them, and each number that differs must follow a rule.

#include "graph/src/trace/trace.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <hem/ops/math.hpp>
#include <hem/ops/shaping.hpp>
#include <set>

#include "graph/src/rehearsal.hpp"
#include "graph/src/trace/recording.hpp"

namespace hem::detail::graph {
namespace {

// A batch size, or 0 for the same, and each image axis as `times * size + plus`. It changes one input, or all.
struct Probe {
  int64_t batch;
  double times[3] = {1, 1, 1};
  int64_t plus[3] = {};
  std::optional<std::size_t> only_input = {};
};

std::vector<Probe> batch_probes(int64_t example, bool shapes_only) {
  constexpr int64_t most_computed = 8;
  std::set<int64_t> sizes{1, 2, 3, 4, 5, 6, 8, 33, 257, 2 * example, 3 * example, 7 * example};
  std::vector<Probe> probes;
  for (const int64_t size : sizes) {
    if (shapes_only || size <= std::max(most_computed, 2 * example)) probes.push_back({size});
  }
  return probes;
}

// A model may take only multiples of some size. One that takes any may treat each remainder differently, or the longer
// side.
constexpr Probe image_probes[] = {{1, {2, 1, 1}},
                                  {2, {1, 2, 3}},
                                  {1, {3, 2, 2}},
                                  {3, {2, 5, 1}},
                                  {1, {4, 3, 2}},
                                  {1, {9, 0.5, 1}},
                                  {1, {0.5, 9, 1}},
                                  {1, {0.5, 0.5, 9}},
                                  {1, {1, 1, 1}, {1, 2, 3}},
                                  {2, {1, 1, 1}, {2, 7, 1}},
                                  {1, {1, 1, 1}, {3, 1, 4}},
                                  {3, {1, 1, 1}, {5, 12, 2}},
                                  {1, {1, 1, 1}, {6, 4, 9}},
                                  {2, {1, 1, 1}, {9, 3, 6}},
                                  {1, {1, 1, 1}, {12, 5, 15}},
                                  {1, {1, 1, 1}, {15, 22, 5}},
                                  {2, {1, 1, 1}, {27, 13, 8}},
                                  {1, {1, 1, 1}, {32, 64, 16}}};

int64_t batch_of(const Tensors& examples) {
  const auto first = std::ranges::find_if(examples, [](const Tensor& example) { return example.dim() > 0; });
  return first != examples.end() ? first->size(0) : 1;
}

// The inputs whose first axis is as long as the first input's share its batch. Their elements repeat.
Tensors resized(Tensors inputs, const Probe& probe, bool shapes_only) {
  const NoGrad no_grad;
  std::optional<Rehearsal> rehearsal;
  if (shapes_only) rehearsal.emplace();
  const int64_t batch = batch_of(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape shape = inputs[i].shape();
    std::vector<AxisPad> axes;
    if (!shape.empty() && (shape[0] == batch || probe.only_input) && probe.batch > 0)
      axes.push_back({0, 0, probe.batch - shape[0], PadMode::Circular});
    for (int64_t axis = 2; axis < std::min<int64_t>(shape.rank(), 5); ++axis) {
      const auto size = static_cast<int64_t>(std::ceil(probe.times[axis - 2] * static_cast<double>(shape[axis])));
      axes.push_back({axis, 0, size + probe.plus[axis - 2] - shape[axis], PadMode::Circular});
    }
    if (probe.only_input.value_or(i) == i)
      inputs[i] = pad_axes(inputs[i], axes).requires_grad_(inputs[i].requires_grad());
  }
  return inputs;
}

bool is_same_number(const Scalar& a, const Scalar& b) {
  if (a.dtype() != b.dtype()) return false;
  return a.dtype() == DType::Float64 ? std::bit_cast<int64_t>(a.to<double>()) == std::bit_cast<int64_t>(b.to<double>())
                                     : a.to<int64_t>() == b.to<int64_t>();
}

bool is_same_constant(const Value& a, const Value& b) {
  if (!a.tensor.defined() || !b.tensor.defined()) return a.role == b.role;
  if (a.tensor.is_same(b.tensor)) return true;
  const auto is_nan = [](const Tensor& x) { return x != x; };  // NOLINT(misc-redundant-expression)
  return a.shape == b.shape && a.dtype == b.dtype &&
         ((a.tensor == b.tensor) + is_nan(a.tensor) * is_nan(b.tensor)).all().item<bool>();
}

bool is_same_node(const Node& a, const Node& b) {
  const auto is_alike = [](const Attribute& x, const Attribute& y) { return x.values.size() == y.values.size(); };
  return a.op.kind == b.op.kind && a.inputs == b.inputs && a.outputs == b.outputs && a.no_grad == b.no_grad &&
         std::ranges::equal(a.op.attributes, b.op.attributes, is_alike);
}

[[noreturn]] void refuse_probe(const std::string& place, const std::string& reason) {
  throw Untraceable(text("cannot trace ", place.empty() ? "the model" : place, ": ", reason));
}

void require_same_ops(const Program& program, const Program& probe) {
  const Shape& first = program.values[program.inputs.front()].shape;
  const Shape& second = probe.values[probe.inputs.front()].shape;
  const auto [own, other] = std::ranges::mismatch(program.nodes, probe.nodes, is_same_node);
  if (own != program.nodes.end() || other != probe.nodes.end() || program.outputs != probe.outputs) {
    refuse_probe(own != program.nodes.end()   ? own->place
                 : other != probe.nodes.end() ? other->place
                                              : "",
                 text("it runs other ops for an input of shape ", second, " than for ", first,
                      ", as a branch or a loop on a size does; write it with ops on the whole tensor"));
  }
  if (!std::ranges::equal(program.values, probe.values, is_same_constant))
    refuse_probe("", text("a tensor that it makes on the host differs between inputs of shapes ", first, " and ",
                          second, "; make it with ops such as arange and full"));
}

void mark_free_sizes(Program& program, const Program& probe) {
  for (std::size_t id = 0; id < program.values.size(); ++id) {
    Value& value = program.values[id];
    const Shape& other = probe.values[id].shape;
    const Shape& input = probe.values[probe.inputs.front()].shape;
    value.has_fixed_rank &= other.rank() == value.shape.rank();
    value.is_batched &= !other.empty() && !input.empty() && other[0] == input[0];
    for (int64_t axis = 0; axis < value.shape.rank(); ++axis) {
      if (other.rank() != value.shape.rank() || other[axis] != value.shape[axis]) value.free_shape[axis] = -1;
    }
  }
  for (SizeRead& read : program.reads) read.is_free = program.values[read.value].free_shape[read.axis] < 0;
}

void add_rules(Program& program, const std::vector<Program>& recordings) {
  std::vector<std::vector<int64_t>> sizes;
  for (const Program& recording : recordings) {
    sizes.emplace_back();
    for (const SizeRead& read : program.reads) {
      const Shape& shape = recording.values[read.value].shape;
      sizes.back().push_back(read.axis < shape.rank() ? shape[read.axis] : 1);
    }
  }
  for (std::size_t index = 0; index < program.nodes.size(); ++index) {
    Node& node = program.nodes[index];
    const auto usable =
        std::ranges::lower_bound(program.reads, node.output(), {}, &SizeRead::value) - program.reads.begin();
    for (std::size_t which = 0; which < node.op.attributes.size(); ++which) {
      const Attribute& attribute = node.op.attributes[which];
      for (std::size_t element = 0; element < attribute.values.size(); ++element) {
        std::vector<Scalar> numbers;
        numbers.reserve(recordings.size());
        for (const Program& recording : recordings)
          numbers.push_back(recording.nodes[index].op.attributes[which].values[element]);
        if (std::ranges::all_of(numbers, [&](const Scalar& number) { return is_same_number(number, numbers.front()); }))
          continue;
        std::optional<SizeRule> rule = fit_rule(numbers, sizes, usable);
        if (!rule)
          refuse_probe(node.place, text("the ", attribute.name, " of its ", node.op.kind,
                                        " changes with the input's shape by no simple formula of sizes"));
        rule->attribute = which;
        rule->element = element;
        node.rules.push_back(*rule);
      }
    }
  }
}

}  // namespace

Program trace_program(const nn::Traceable& model, const Tensors& examples, const ProbeOptions& options) {
  require(!examples.empty(), "tracing needs an example of each input");
  for (const Tensor& example : examples)
    require(example.numel() > 0, "tracing needs an example that is not empty, got shape ", example.shape());
  const nn::Traceable::Forward& forward = GraphAccess::forward(model);
  RecordingOptions how{
      .model = &GraphAccess::module(model), .training = options.training, .for_gradients = options.for_gradients};
  Leftovers leftovers;
  Program program = Recording::of(forward, examples, how, &leftovers);
  // What the model keeps may be a cache, which is a constant from the second call on.
  if (leftovers.any) program = Recording::of(forward, examples, how);
  for (const Value& value : program.values) {
    if (std::ranges::any_of(leftovers.of_inputs, [&](const Tensor& kept) { return kept.is_same(value.tensor); }))
      refuse_probe("", "it uses a result of its previous call; keep that in a registered buffer");
  }
  if (program.reads.empty() && !options.finds_free_shapes) {
    for (const ValueId id : program.inputs) {
      Shape& shape = program.values[id].free_shape;
      for (int64_t axis = 0; axis < shape.rank(); ++axis)
        shape[axis] = axis == 0 || (axis > 1 && options.free_image_size) ? -1 : shape[axis];
    }
    return program;
  }

  how.shapes_only = !program.needs_values();
  std::vector<Program> recordings{program};
  std::string refusal;
  const auto try_probe = [&](const Probe& probe) {
    try {
      recordings.push_back(Recording::of(forward, resized(examples, probe, how.shapes_only), how));
    } catch (const Untraceable&) {
      throw;
    } catch (const std::exception& error) {  // the model takes no such input, so the graph need not
      refusal = error.what();
      return;
    }
    require_same_ops(program, recordings.back());
    mark_free_sizes(program, recordings.back());
  };
  const auto try_all = [&](std::span<const Probe> probes, bool of_images) {
    for (Probe probe : probes) {
      try_probe(probe);
      if (of_images) probe.batch = 0;
      for (std::size_t input = 0; examples.size() > 1 && input < examples.size(); ++input) {
        probe.only_input = input;
        try_probe(probe);
      }
    }
  };
  try_all(batch_probes(batch_of(examples), how.shapes_only), /*of_images=*/false);
  if (options.free_image_size) {
    try_all(image_probes, /*of_images=*/true);
    const auto has_free_image = [&](ValueId id) {
      const Shape& shape = program.values[id].free_shape;
      return shape.rank() > 2 && std::count(shape.begin() + 2, shape.end(), -1) > 0;
    };
    require(std::ranges::any_of(program.inputs, has_free_image),
            "cannot leave the image size free, since the model takes no other", refusal.empty() ? "" : ": ", refusal);
  }
  how.shapes_only = false;
  if (leftovers.any) Recording::of(forward, examples, how);  // so that what it keeps is of the example again
  add_rules(program, recordings);
  return program;
}

}  // namespace hem::detail::graph

namespace hem::nn {

Graph trace(const Traceable& model, const OneOrList<Tensor>& examples, const TraceOptions& options) {
  using detail::GraphAccess, detail::graph::trace_program;
  const Module& module = GraphAccess::module(model);
  const bool training = module.is_training();
  const auto in_mode = [&](std::optional<bool> mode) {
    const detail::graph::ProbeOptions how{
        .training = mode, .free_image_size = options.free_image_size, .for_gradients = true};
    try {
      return trace_program(model, examples.values(), how);
    } catch (const detail::graph::Untraceable&) {
      throw;
    } catch (const Error&) {
      // A batch norm in training may need a second sample.
      const std::exception_ptr first = std::current_exception();
      try {
        if (mode.value_or(training))
          return trace_program(model, detail::graph::resized(examples.values(), {2}, false), how);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one about the user's example
      }
      std::rethrow_exception(first);
    }
  };
  detail::Programs programs;
  programs.by_mode[training ? 1 : 0] = in_mode(std::nullopt);
  try {
    programs.by_mode[training ? 0 : 1] = in_mode(!training);
  } catch (const std::exception& error) {
    programs.failure = error.what();
  }
  return GraphAccess::make(std::move(programs), GraphAccess::slots_of(module), training);
}

}  // namespace hem::nn

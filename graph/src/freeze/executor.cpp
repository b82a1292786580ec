// The program is rehearsed twice. The first time shows when each array is made and freed, and the second, with those
// arrays in their places, takes down the calls of the back end.

#include "graph/src/freeze/executor.hpp"

#include <algorithm>
#include <hem/profiler.hpp>

#include "framework/src/allocator.hpp"

namespace hem::detail::graph {
namespace {

// An input is copied into its buffer anyway, so that may as well have the layout that its users want.
Shape input_layout(const Program& program, ValueId id) {
  const int64_t rank = program.values[id].shape.rank();
  const auto wants_channels_last = [&](const Node& node) {
    const bool is_convolution = node.op.kind.starts_with("conv") && node.op.integer("dims") + 2 == rank;
    return is_convolution || std::ranges::count(node.inputs, id) == 0;
  };
  return std::ranges::all_of(program.nodes, wants_channels_last) ? channels_last(rank) : row_major(rank);
}

// A step for a node that must run as an op each time: a layer with its own kernel, or a random draw.
std::function<void()> host_step(const Node& node, const Tensors& inputs, const Array& out) {
  return [=] {
    try {
      const Tensor result = node.op.call ? node.op.call(inputs, {}).front() : run_op(node.op, inputs, out.device());
      require(result.shape() == out.shape, "its result has shape ", result.shape(), ", and had ", out.shape,
              " when it was frozen");
      assign(out, to_device(array_of(result), out.device()));
    } catch (const Error& error) {
      fail(node.place, ": ", error.what());
    }
  };
}

}  // namespace

// Keeps the working memory that a GPU's calls take while they are captured, since each replay uses it again.
class Executor::Workspace final : public MemoryObserver {
 public:
  explicit Workspace(Device device) : allocator_(backend(device).allocator()) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    for (const auto& [bytes, block] : free_) allocator_.deallocate(block, bytes);
  }

  void* allocate(int64_t bytes, Device device) override {
    const auto found = device.is_cpu() ? free_.end() : free_.find(bytes);
    return found != free_.end() ? free_.extract(found).mapped() : backend(device).allocator().allocate(bytes);
  }
  void deallocate(void* block, int64_t bytes, Device device) override {
    if (device.is_cpu()) return backend(device).allocator().deallocate(block, bytes);
    free_.emplace(bytes, block);
  }

 private:
  Allocator& allocator_;
  std::multimap<int64_t, void*> free_;
};

Executor::Executor(const Program& program, Device device, FixedWeights& weights) : device_(device) {
  const Installed<StepObserver> no_capture(nullptr);
  std::vector<int64_t> offsets;
  {
    const Rehearsal rehearsal;
    rehearse(program, nullptr);
    offsets = assign_buffers(rehearsal.lifetimes());
  }
  const Stage stage{Array::empty({offsets.back()}, DType::UInt8, device), offsets, steps_, weights};
  const Rehearsal rehearsal(&stage);
  rehearse(program, &steps_);
}

Executor::~Executor() = default;

void Executor::rehearse(const Program& program, Steps* steps) {
  Tensors slots;
  for (const Value& value : program.values) slots.push_back(value.tensor);
  inputs_.clear();
  for (const ValueId id : program.inputs)
    slots[id] = wrap(inputs_.emplace_back(
        Array::empty(program.values[id].shape, program.values[id].dtype, device_, input_layout(program, id))));
  for (const Node& node : program.nodes) {
    Tensors arguments;
    for (const ValueId id : node.inputs) arguments.push_back(id == absent ? Tensor() : slots[id]);
    if (node.op.is_layer() || node.op.draws()) {
      // A kernel of the user's may rely on the layout, which fusing can have changed.
      if (node.op.is_layer())
        arguments.front() = wrap(dense(array_of(arguments.front()), program.values[node.input(0)].layout));
      const Value& value = program.values[node.output()];
      const Array out = Array::empty(value.shape, value.dtype, device_, value.layout);
      if (steps != nullptr) steps->push_back(host_step(node, arguments, out));
      slots[node.output()] = wrap(out);
      calls_host_ = true;
    } else {
      slots[node.output()] = run_op(node.op, arguments, device_);
    }
    if (steps != nullptr && steps->size() > (sections_.empty() ? 0 : sections_.back().end)) {
      const bool has_weight = node.op.kind.starts_with("conv") || node.op.kind == "pointwise";
      sections_.push_back(
          {node.op.kind, program.values[has_weight ? node.input(1) : node.output()].shape, steps->size()});
    }
    for (const ValueId id : node.last_uses) slots[id] = {};
  }
  outputs_.clear();
  for (const ValueId id : program.outputs) outputs_.push_back(array_of(slots[id]));
}

void Executor::run_steps() {
  const auto run_each = [&] {
    std::size_t next = 0;
    for (const Section& section : sections_) {
      const ProfileScope scope(section.kind, section.shape);
      while (next < section.end) steps_[next++]();
    }
  };
  // The first call sets up what the libraries set up once. Inside a captured step, the work goes into that graph.
  if (device_.is_cpu() || calls_host_ || steps_.empty() || StepObserver::current() != nullptr ||
      !std::exchange(is_warm_, true))
    return run_each();
  if (!launch_graph_) {
    workspace_ = std::make_unique<Workspace>(device_);
    const Installed<StepObserver> observer(workspace_.get());
    begin_cuda_graph(device_);
    try {
      run_each();
    } catch (...) {
      end_cuda_graph(device_);
      throw;
    }
    launch_graph_ = end_cuda_graph(device_);
  }
  launch_graph_();
}

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) assign(inputs_[i], to_device(array_of(inputs[i]), device_));
  run_steps();
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = wrap(copy_of(outputs_[i], outputs_[i].layout()));
}

}  // namespace hem::detail::graph

// A frozen model keeps a plan for each of the latest sets of input shapes, and each plan keeps an Executor for each
// thread that has used it at one time.

#include <algorithm>
#include <hem/ops/math.hpp>
#include <list>
#include <mutex>
#include <ostream>

#include "autograd/src/ops/fused.hpp"
#include "graph/src/freeze/executor.hpp"
#include "graph/src/freeze/passes.hpp"
#include "graph/src/trace/recording.hpp"
#include "graph/src/trace/trace.hpp"

namespace hem::detail {

using graph::Executor, graph::Program, graph::Value;

struct FrozenModel {
  struct Plan {
    bool suits(std::span<const Tensor> inputs) const {
      return std::ranges::equal(inputs, program.inputs, [&](const Tensor& input, graph::ValueId id) {
        const Array& array = array_of(input);
        return array.shape == program.values[id].shape && array.dtype == program.values[id].dtype &&
               array.device() == input_devices[id];
      });
    }

    Program program;
    Device device;
    std::vector<Device> input_devices = {};
    std::vector<std::unique_ptr<Executor>> idle = {};
  };

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  // These three need the lock.
  std::shared_ptr<Plan> plan_for(std::span<const Tensor> inputs);
  Plan make_plan(const Tensors& inputs) const;
  void settle_constants(Program& program) const;

  Program snapshot;
  std::mutex mutex;
  std::list<std::shared_ptr<Plan>> plans;  // the latest first
  graph::FixedWeights weights;
};

// Lays the convolutions' weights out as the kernels take them. A constant that the latest plan has too is shared, and
// so is its packing.
void FrozenModel::settle_constants(Program& program) const {
  for (const graph::Node& node : program.nodes) {
    if (!node.op.kind.starts_with("conv")) continue;
    Tensor& weight = program.values[node.input(1)].tensor;
    if (weight.defined()) weight = wrap(dense(array_of(weight), filter_layout(weight.device(), weight.dim())));
  }
  if (plans.empty()) return;
  const std::vector<Value>& earlier = plans.front()->program.values;
  for (std::size_t id = 0; id < std::min(earlier.size(), program.values.size()); ++id) {
    Tensor& own = program.values[id].tensor;
    const Tensor& other = earlier[id].tensor;
    if (!own.defined() || !other.defined() || array_of(own).storage == array_of(other).storage) continue;
    const bool is_alike = own.shape() == other.shape() && own.strides() == other.strides() &&
                          own.dtype() == other.dtype() && own.device() == other.device();
    if (is_alike && (own == other).all().item<bool>()) own = other;
  }
}

FrozenModel::Plan FrozenModel::make_plan(const Tensors& inputs) const {
  const Installed<StepObserver> no_capture(nullptr);
  const auto forward = [&](const Tensors& given) { return graph::run(snapshot, given, /*training=*/false); };
  Plan plan{graph::Recording::of(forward, inputs, {.shapes_only = !snapshot.needs_values(), .folds = true}),
            snapshot.device_for(inputs)};
  for (const Tensor& input : inputs) plan.input_devices.push_back(input.device());
  drop_copies(plan.program);
  graph::Editor editor(plan.program);
  recognize_formulas(editor);
  make_pointwise(editor);
  fold_scales(editor, plan.device);
  fuse_neighbours(editor);
  plan.program.prune();
  settle_constants(plan.program);
  return plan;
}

std::shared_ptr<FrozenModel::Plan> FrozenModel::plan_for(std::span<const Tensor> inputs) {
  constexpr std::size_t most_plans = 16;
  const auto found = std::ranges::find_if(plans, [&](const auto& plan) { return plan->suits(inputs); });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return plans.front();
  }
  plans.push_front(std::make_shared<Plan>(make_plan({inputs.begin(), inputs.end()})));
  if (plans.size() > most_plans) plans.pop_back();
  std::erase_if(weights, [](const auto& entry) { return entry.second.plain.storage.use_count() == 1; });
  return plans.front();
}

void FrozenModel::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const NoGrad no_grad;
  std::unique_lock lock(mutex);
  const std::shared_ptr<Plan> plan = plan_for(inputs);
  if (plan->idle.empty()) plan->idle.push_back(std::make_unique<Executor>(plan->program, plan->device, weights));
  std::unique_ptr<Executor> executor = std::move(plan->idle.back());
  plan->idle.pop_back();
  lock.unlock();
  executor->run(inputs, outputs);
  lock.lock();
  plan->idle.push_back(std::move(executor));
}

namespace {

// To a trace of some larger model, a frozen one is a kernel of its own.
void run_frozen(FrozenModel& model, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  Tracer* tracer = Tracer::current();
  if (tracer == nullptr) return model.run(inputs, outputs);
  for (const Tensor& input : inputs) tracer->on_own_kernel(input);
  const Installed<Tracer> paused(nullptr);
  model.run(inputs, outputs);
  for (const Tensor& output : outputs) tracer->on_own_kernel(output, /*is_new=*/true);
}

}  // namespace
}  // namespace hem::detail

namespace hem::nn {

detail::FrozenModel& Frozen::model() const {
  detail::require(model_ != nullptr, "this Frozen has been moved from; use the one that it moved into");
  return *model_;
}

Tensor Frozen::operator()(const Tensor& x) const {
  detail::require(model().snapshot.outputs.size() == 1, "the frozen model has ", model().snapshot.outputs.size(),
                  " outputs; call run");
  Tensor output;
  detail::run_frozen(model(), {&x, 1}, {&output, 1});
  return output;
}

std::vector<Tensor> Frozen::run(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> outputs(model().snapshot.outputs.size());
  detail::run_frozen(model(), inputs, outputs);
  return outputs;
}

std::ostream& operator<<(std::ostream& stream, const Frozen& frozen) {
  const std::lock_guard lock(frozen.model().mutex);
  return stream << frozen.model().plans.front()->program;
}

Frozen freeze(const Traceable& model, const OneOrList<Tensor>& examples, const TraceOptions& options) {
  using detail::GraphAccess;
  Frozen frozen;
  frozen.model_ = std::make_shared<detail::FrozenModel>();
  detail::FrozenModel& own = *frozen.model_;
  const Graph* graph = GraphAccess::as_graph(model);
  own.snapshot = graph != nullptr
                     ? GraphAccess::programs(*graph).in_mode(/*training=*/false)
                     : detail::graph::trace_program(model, examples.values(),
                                                    {.training = false, .free_image_size = options.free_image_size});
  const NoGrad no_grad;
  for (detail::graph::Value& value : own.snapshot.values) {
    if (value.tensor.defined() && value.role != detail::graph::Role::Fixed)
      value.tensor = value.tensor.detach().clone();
  }
  const auto plan = own.plan_for(examples.values());
  plan->idle.push_back(std::make_unique<detail::graph::Executor>(plan->program, plan->device, own.weights));
  return frozen;
}

}  // namespace hem::nn

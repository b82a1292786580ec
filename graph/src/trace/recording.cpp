#include "graph/src/trace/recording.hpp"

#include <algorithm>
#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"
#include "graph/src/rehearsal.hpp"
#include "layers/src/call.hpp"
#include "layers/src/module_state.hpp"

namespace hem::detail::graph {
namespace {

using Paused = Installed<Tracer>;

Value described(const Tensor& tensor, Role role, std::string name = {}) {
  const Array& array = array_of(tensor);
  const bool is_held = role != Role::Input && role != Role::Computed;
  return {.role = role,
          .tensor = is_held ? tensor : Tensor(),
          .name = std::move(name),
          .shape = array.shape,
          .free_shape = array.shape,
          .layout = array.layout(),
          .dtype = array.dtype};
}

decltype(StandIns::modes) modes_of(const nn::Module& model, std::optional<bool> training = std::nullopt) {
  decltype(StandIns::modes) modes;
  const_cast<nn::Module&>(model).apply(
      [&](nn::Module& module) { modes[ModuleState::of(module).get()] = training.value_or(module.is_training()); });
  return modes;
}

// Calls the layer's `forward`, with the node's other inputs standing in for its parameters and buffers.
Op call_of(nn::Layer& layer) {
  Tensors own;
  for (const GraphAccess::Slot& slot : GraphAccess::slots_of(layer)) own.push_back(slot.tensor);
  const auto call = [own, weak = std::weak_ptr(ModuleState::of(layer)), modes = modes_of(layer)](
                        const Tensors& inputs, const RunContext& /*context*/) {
    const std::shared_ptr<ModuleState> state = weak.lock();
    require(state != nullptr,
            "the layer has a kernel of its own, so it is called as it is, but it has been destroyed; keep "
            "the model for as long as what was traced or frozen of it");
    StandIns stand_ins{.tensors = {}, .modes = modes};
    for (std::size_t i = 0; i < own.size(); ++i)
      stand_ins.tensors.emplace_back(own[i], TensorAccess::tensor(TensorAccess::handle(inputs[i + 1])));
    const Installed<StandIns> installed(&stand_ins);
    return Tensors{static_cast<nn::Layer*>(state->module)->forward(inputs.front())};
  };
  return {{.kind = "layer"}, call, layer.name()};
}

}  // namespace

Program Recording::of(const nn::Traceable::Forward& forward, const Tensors& inputs, const RecordingOptions& options,
                      Leftovers* leftovers) {
  const Paused outer_trace(nullptr);
  Recording recording(options);
  StandIns stand_ins;
  if (options.model != nullptr) recording.bind_state(stand_ins);
  const Installed<StandIns> installed(&stand_ins);
  const GradMode mode(true);
  const Generator generator = default_generator();
  std::exception_ptr failure;
  try {
    Tensors own_inputs;
    for (const Tensor& input : inputs) {
      const Tensor& own = own_inputs.emplace_back(options.shapes_only ? input.detach() : input.detach().clone());
      own.requires_grad_(options.for_gradients && input.requires_grad());
      recording.program_.inputs.push_back(recording.bind(own, described(own, Role::Input), {.input = true}));
    }
    const Installed<Tracer> tracing(&recording);
    for (const Tensor& output : forward(own_inputs)) recording.program_.outputs.push_back(recording.value_of(output));
    recording.restore_slots(/*as_assignments=*/true);
  } catch (...) {
    failure = std::current_exception();
  }
  recording.restore_slots(/*as_assignments=*/false);
  Leftovers ignored;
  recording.settle_leftovers(leftovers != nullptr ? *leftovers : ignored);
  // A frozen model is planned while other threads may draw.
  if (recording.may_have_drawn_ && !options.shapes_only && !options.folds) default_generator() = generator;
  // A layer's call has put its path before this error, in a class of its own.
  if (!recording.fatal_.empty()) throw Untraceable(recording.fatal_);
  if (failure) std::rethrow_exception(failure);
  return recording.finish();
}

// A layer with its own kernel may write to a buffer, so each has a copy stand in for it.
void Recording::bind_state(StandIns& stand_ins) {
  stand_ins.modes = modes_of(*options_.model, options_.training);
  slots_ = GraphAccess::slots_of(*options_.model);
  for (const GraphAccess::Slot& slot : slots_) {
    if (bindings_.contains(&impl_of(slot.tensor))) continue;
    const ValueId id = bind(slot.tensor, described(slot.tensor, Role::State, slot.key), {.state = true});
    if (slot.is_parameter) continue;
    const Tensor stand_in = stand_ins.tensors.emplace_back(slot.tensor, slot.tensor.detach().clone()).second;
    bindings_[&impl_of(stand_in)] = {TensorAccess::handle(stand_in), id};
  }
}

// `buffer = value` has given the module another tensor. A graph copies the value into the one that it has.
void Recording::restore_slots(bool as_assignments) {
  const NoGrad no_grad;
  for (const GraphAccess::Slot& slot : slots_) {
    if (slot.place->is_same(slot.tensor)) continue;
    const Tensor assigned = std::exchange(*slot.place, slot.tensor);
    if (!as_assignments) continue;
    if (!slot.is_parameter && assigned.defined() && array_of(assigned).shape == array_of(slot.tensor).shape) {
      apply(Op{{"assign"}}, {slot.tensor, assigned});
    } else {
      refuse_later(text("it replaces \"", slot.key, "\"; give that new values with copy_"));
    }
  }
}

// A rehearsed tensor has no memory, so one that outlives the recording becomes zeros.
void Recording::settle_leftovers(Leftovers& leftovers) {
  for (const auto& [address, binding] : bindings_) {
    const TensorHandle handle = binding.handle.lock();
    const Role role = program_.values[binding.value].role;
    if (handle == nullptr || (role != Role::Input && role != Role::Computed)) continue;
    leftovers.any = true;
    if (origins_[binding.value].input) leftovers.of_inputs.push_back(TensorAccess::tensor(handle));
    if (const Array& array = handle->array; options_.shapes_only && array.storage->external)
      handle->replace(array_of(zeros({}, {array.dtype, array.device()})).expand(array.shape));
  }
}

Program Recording::finish() {
  if (!refusals_.empty()) throw Untraceable(refusals_.front());
  program_.prune();
  const auto key = [](const SizeRead& read) { return std::pair(read.value, read.axis); };
  std::ranges::sort(program_.reads, {}, key);
  program_.reads.erase(std::ranges::unique(program_.reads, {}, key).begin(), program_.reads.end());
  return std::move(program_);
}

ValueId Recording::bind(const Tensor& tensor, Value value, Origin origin) {
  origins_.push_back(origin);
  const ValueId id = program_.add(std::move(value));
  bindings_[&impl_of(tensor)] = {TensorAccess::handle(tensor), id};
  return id;
}

ValueId Recording::value_of(const Tensor& tensor, bool needs_elements) {
  const auto found = bindings_.find(&impl_of(tensor));
  if (found == bindings_.end())
    return bind(tensor, described(tensor, options_.folds ? Role::Fixed : Role::Captured), {.state = !options_.folds});
  if (found->second.why_lost != nullptr) refuse_later(found->second.why_lost);
  const ValueId id = uses_.emplace_back(found->second.value);
  if (needs_elements && std::exchange(found->second.is_empty, false)) on_own_kernel(tensor, /*is_new=*/false);
  return id;
}

void Recording::note_fixed(const Tensor& tensor) {
  if (!bindings_.contains(&impl_of(tensor))) bind(tensor, described(tensor, Role::Fixed), {});
}

std::string Recording::place() const {
  const std::string layer = calls_.empty() ? "" : layer_title(*calls_.back());
  return layer + (layer.empty() || replayed_place_.empty() ? "" : ": ") + replayed_place_;
}

void Recording::refuse(const std::string& message) { throw Untraceable(fatal_ = message); }

void Recording::refuse_later(const std::string& reason) {
  refusals_.push_back(text("cannot trace ", place().empty() ? "the model" : place(), ": ", reason));
  if (options_.shapes_only) refuse(refusals_.back());  // there are no values to go on with
}

Tensor Recording::add_node(const Op& op, std::vector<ValueId> inputs, const Tensor& result, Origin origin) {
  Node node{.op = op, .inputs = std::move(inputs), .place = place(), .no_grad = !is_grad_enabled()};
  if (node.changes_state()) {
    if (options_.folds)
      refuse(text(node.place.empty() ? "the model" : node.place,
                  ": it changes a buffer even in eval mode, so it cannot be frozen"));
    for (const ValueId input : node.inputs) {
      if (input != absent) origins_[input].state = true;
    }
  }
  node.outputs = {bind(result, described(result, Role::Computed), origin)};
  program_.nodes.push_back(std::move(node));
  return result;
}

Tensor Recording::apply(const Op& op, const Tensors& inputs) {
  const Paused paused(nullptr);
  may_have_drawn_ |= op.draws() || op.is_layer();
  Origin origin{.input = op.draws() || op.is_layer(), .sized_by_values = op.is_sized_by_values()};
  if (options_.folds) {
    const auto is_variable = [&](const Tensor& input) {
      const auto found = input.defined() ? bindings_.find(&impl_of(input)) : bindings_.end();
      return found != bindings_.end() && origins_[found->second.value].input;
    };
    if (!origin.input && op.kind != "assign" && std::ranges::none_of(inputs, is_variable)) {
      const NoGrad no_grad;
      return run_op(op, inputs, op.device);
    }
    if (origin.sized_by_values)
      refuse(text(place().empty() ? "the model" : place(), ": the size of the result of ", op.kind,
                  " depends on values, so it cannot be frozen"));
  }
  std::vector<ValueId> ids;
  for (const Tensor& input : inputs) {
    ids.push_back(input.defined() ? value_of(input, !op.kind.ends_with("_like")) : absent);
    if (ids.back() == absent) continue;
    const Origin& other = origins_[ids.back()];
    origin = {origin.input || other.input, origin.state || other.state,
              origin.sized_by_values || other.sized_by_values};
  }
  const Tensor result = execute(op, inputs, origin);
  if (options_.for_gradients && is_grad_enabled() && is_floating_point(result.dtype()) && op.kind != "detach" &&
      !op.kind.ends_with("_like"))
    result.requires_grad_(std::ranges::any_of(inputs, &Tensor::requires_grad));
  return add_node(op, std::move(ids), result, origin);
}

// No state changes, since no value that the host may read depends on that. An op may hand back its input, but each
// value needs a handle of its own.
Tensor Recording::execute(const Op& op, Tensors inputs, Origin& origin) const {
  constexpr int64_t most_readable = 1 << 16;
  const NoGrad no_grad;
  if (op.kind == "assign") return inputs.front().detach();
  const auto run = [&] {
    for (std::size_t statistic = 3; op.has("momentum") && statistic < inputs.size(); ++statistic) {
      if (inputs[statistic].defined()) inputs[statistic] = inputs[statistic].clone();
    }
    return (op.call ? op.call(inputs, {}).front() : run_op(op, inputs, op.device)).detach();
  };
  const bool is_known = !origin.input && !origin.state;
  if (options_.shapes_only && !(is_known && (op.is_sized_by_values() || op.has("momentum")))) {
    const Rehearsal rehearsal;
    Tensor result = run();
    origin.state |= is_known && array_of(result).numel() > most_readable;
    if (origin.input || origin.state) return result;
  }
  return run();
}

void Recording::on_empty(const Tensor& tensor) {
  const Op zeros{{"full", {{"shape", array_of(tensor).shape}, {"value", 0}, {"dtype", tensor.dtype()}}}};
  add_node(zeros, {}, tensor, {.state = true});
  bindings_[&impl_of(tensor)].is_empty = true;
}

Tensor Recording::literal(const Tensor& values) {
  constexpr int64_t most_listed = 64;  // so that a few sizes can follow the batch, as attributes
  if (options_.folds) return values;
  const Paused paused(nullptr);
  if (values.numel() > most_listed) {
    Value fixed = described(values.clone(), Role::Fixed);
    bind(values, std::move(fixed), {});
    return values;
  }
  const Attribute numbers = is_floating_point(values.dtype())
                                ? Attribute("values", OneOrList<double>(values.to_vector<double>()))
                                : Attribute("values", Ints(values.to_vector<int64_t>()));
  return add_node({{"literal", {numbers, {"dtype", values.dtype()}}}}, {}, values, {});
}

// The target's handle goes on as the new value. Its old elements stay as they are, so their other views are lost.
Tensor Recording::overwrite(const Tensor& target, const Tensor& values) {
  const Array old = array_of(target);
  require(broadcast_shapes("an in-place op", old.shape, array_of(values).shape) == old.shape, "an in-place op: shape ",
          array_of(values).shape, " does not broadcast to the target's ", old.shape);
  const Role role = program_.values[value_of(target, /*needs_elements=*/false)].role;
  if (role == Role::State || (options_.folds && role == Role::Fixed)) {
    apply(Op{{"assign"}}, {target, values});
    return target;
  }
  Tensor result = values.to(old.dtype);
  if (array_of(result).shape != old.shape) result = expand_copy(result, target.shape());
  const ValueId id = value_of(result);
  for (auto& [address, binding] : bindings_) {
    const TensorHandle handle = binding.handle.lock();
    if (handle == nullptr || handle->array.storage != old.storage) continue;
    if (const Role owner = program_.values[binding.value].role; owner == Role::State || owner == Role::Captured) {
      refuse_later("it changes, in place, a part of a parameter or buffer, or a tensor that it never registered");
      return target;
    }
    binding.why_lost =
        "it uses a tensor that has been changed in place through a view; build the result with cat or where";
  }
  impl_of(target).replace(array_of(result));
  if (result.requires_grad()) target.requires_grad_();
  bindings_[&impl_of(target)] = {TensorAccess::handle(target), id};
  return target;
}

void Recording::on_size_read(const Tensor& tensor, std::optional<int64_t> axis) {
  if (options_.folds) return;
  const ValueId id = value_of(tensor, /*needs_elements=*/false);
  if (origins_[id].sized_by_values) return refuse_later("it reads a size that depends on the values of a tensor");
  for (int64_t other = 0; origins_[id].input && other < tensor.dim(); ++other) {
    if (axis.value_or(other) == other) program_.reads.push_back({id, other});
  }
}

void Recording::on_value_read(const Tensor& tensor) {
  if (const Origin origin = origins_[value_of(tensor)]; !origin.input && !origin.state) return;
  refuse_later(
      "it reads the value of a tensor, as a branch does, and a trace would keep just this outcome; use where, "
      "or other ops on the tensor");
}

void Recording::on_own_kernel(const Tensor& tensor, bool is_new) {
  may_have_drawn_ = true;
  is_new ? bind(tensor, described(tensor, Role::Computed), {.input = true}) : value_of(tensor);
  if (std::exchange(has_own_kernel_, true)) return;
  refuse_later(
      "it has a kernel, a generator or a gradient hook of its own, which must be in an nn::Layer that depends on "
      "nothing but its input and its "
      "own parameters");
}

bool Recording::is_self_contained(const Mark& mark, const std::vector<ValueId>& inputs) const {
  return std::all_of(uses_.begin() + static_cast<int64_t>(mark.uses), uses_.end(), [&](ValueId used) {
    const Role role = program_.values[used].role;
    return static_cast<std::size_t>(used) >= mark.values || role == Role::Captured || role == Role::Fixed ||
           std::ranges::count(inputs, used) > 0;
  });
}

Tensor Recording::as_one_node(nn::Layer& layer, const Mark& mark, const std::vector<ValueId>& inputs,
                              const Tensor& output) {
  program_.nodes.resize(mark.nodes);
  program_.reads.resize(mark.reads);
  refusals_.resize(mark.refusals);
  for (auto& [address, binding] : bindings_) {
    if (static_cast<std::size_t>(binding.value) >= mark.values && program_.values[binding.value].role == Role::Computed)
      binding.why_lost =
          "it uses a tensor from inside a layer that has a kernel of its own, other than that layer's result";
  }
  return add_node(call_of(layer), inputs, output.detach(), {.input = true});
}

Tensor Recording::call_layer(nn::Module& layer, const Tensor& input, const std::function<Tensor()>& forward) {
  auto* const plain = dynamic_cast<nn::Layer*>(&layer);
  const ValueId input_id = plain != nullptr && input.defined() ? value_of(input) : absent;
  const Mark mark{program_.values.size(), program_.nodes.size(), program_.reads.size(), uses_.size(), refusals_.size()};
  const bool caller_has_own_kernel = std::exchange(has_own_kernel_, false);
  calls_.push_back(&layer);
  Tensor output;
  try {
    output = forward();
    if (output.defined()) value_of(output);
  } catch (...) {
    calls_.pop_back();
    throw;
  }
  if (has_own_kernel_ && input_id != absent && output.defined()) {
    const Paused paused(nullptr);
    std::vector<ValueId> inputs{input_id};
    for (const GraphAccess::Slot& slot : GraphAccess::slots_of(layer)) inputs.push_back(value_of(slot.tensor));
    if (is_self_contained(mark, inputs)) {
      output = as_one_node(*plain, mark, inputs, output);
      has_own_kernel_ = false;
    }
  }
  has_own_kernel_ |= caller_has_own_kernel;
  calls_.pop_back();
  return output;
}

}  // namespace hem::detail::graph

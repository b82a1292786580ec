#include <hem/moving_average.hpp>
#include <set>

#include "layers/src/module_state.hpp"
#include "layers/src/state.hpp"
#include "training/src/parameter_group.hpp"

namespace hem::optim {

using namespace detail;

namespace {

// Brings a tensor of ours to a dtype and a device, and tells a captured step that it outlives the step.
void follow(const Tensor& own, DType dtype, Device device) {
  impl_of(own).replace(to_device(to_dtype(array_of(own), dtype), device));
  note_lasting(array_of(own));
}

}  // namespace

MovingAverage::MovingAverage(const nn::Module& model, const MovingAverageOptions& options)
    : model_(ModuleState::of(model)), options_(options), averages_(model.state_dict().clone()), updates_(full({}, 0)) {
  require(options.decay >= 0 && options.decay <= 1, "MovingAverage: the decay must be from 0 to 1, got ",
          options.decay);
  require(!averages_.empty(), "MovingAverage: the model has no parameters; are they registered with the module?");
}

void MovingAverage::update() {
  const NoGrad no_grad;
  const StateDict averages = weights();
  const std::shared_ptr<const ModuleState> model = model_.lock();
  require(model != nullptr, "MovingAverage: its model has been destroyed, or replaced by another");
  const StateDict current = model->module->state_dict();
  const auto fits = [&](const StateDict::Entry& entry) {
    return averages.contains(entry.first) && averages.at(entry.first).shape() == entry.second.shape();
  };
  require(current.size() == averages.size() && std::ranges::all_of(current, fits),
          "MovingAverage: the model's layers have changed; make the average after the last change");
  std::set<const Storage*> copied;
  for (const auto& [name, buffer] : model->module->named_buffers()) {
    if (!options_.use_buffers) copied.insert(array_of(buffer).storage.get());
  }

  // The share is worked out on the device, so that a replay sees the count.
  follow(updates_, DType::Int64, current.begin()->second.device());
  const Tensor share = where(updates_ == 0, 1, full({}, 1 - options_.decay, {DType::Float64, updates_.device()}));
  Tensor converted = share;
  for (const auto& [name, value] : current) {
    const Tensor& average = averages.at(name);
    if (!is_floating_point(value.dtype()) || copied.contains(array_of(value).storage.get())) {
      average.copy_(value);
      continue;
    }
    if (converted.dtype() != average.dtype() || converted.device() != average.device())
      converted = share.to(average.dtype()).to(average.device());
    average.lerp_(value.to(average.dtype()), converted);
  }
  updates_.add_(1);
}

StateDict MovingAverage::weights() const {
  require(updates_.defined(), "this MovingAverage has been moved from");
  if (const std::shared_ptr<const ModuleState> model = model_.lock()) {
    for (const auto& [name, value] : model->module->state_dict()) {
      // A half type would round a small share of the difference away.
      const DType dtype = is_floating_point(value.dtype()) ? compute_type(value.dtype()) : value.dtype();
      if (averages_.contains(name)) follow(averages_.at(name), dtype, value.device());
    }
  }
  return averages_;
}

StateDict MovingAverage::state_dict() const {
  StateDict state{{"n_averaged", updates_}};
  for (const auto& [name, average] : weights()) state["module." + name] = average;
  return state;
}

void MovingAverage::load_state_dict(const StateDict& state) {
  PreparedLoad(state_dict(), "MovingAverage", state, {})();
}

}  // namespace hem::optim

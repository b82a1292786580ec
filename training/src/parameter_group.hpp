#pragma once

#include <algorithm>
#include <cmath>
#include <hem/optim.hpp>
#include <map>

#include "autograd/src/op.hpp"

namespace hem::detail {

inline void note_lasting(const Array& array) {
  if (StepObserver* observer = StepObserver::current()) observer->on_lasting_array(array);
}

// A parameter and what its optimizer keeps for it.
struct ParameterRecord {
  // `kept` in the parameter's device and dtype, and in its layout if it has its shape; or zeros, if that is undefined.
  Array following(const Array& kept, const Shape& shape) const {
    const Array& like = array_of(parameter);
    const Shape layout = shape == like.shape ? like.layout() : row_major(shape.rank());
    if (kept.defined()) return dense(to_device(to_dtype(kept, like.dtype), like.device()), layout);
    Array made = like.empty_like(shape, layout);
    fill(made, 0);
    return made;
  }

  // Brings the count to the parameter's device. It starts again at 0 if asked, or if there is none.
  void prepare_steps(bool restarts = false) {
    if (!steps.defined() || restarts)
      steps = array_of(zeros({}, {.dtype = DType::Float64, .device = parameter.device()}));
    steps = to_device(steps, parameter.device());
  }

  Tensor parameter;
  Array first_moment = {};
  Array second_moment = {};
  Array steps = {};
  std::map<std::string, Array> buffers = {};  // those of a user's optimizer, which has no moments
};

struct ParameterGroup {
  bool is_adam() const { return rule.kind == UpdateRule::Kind::Adam || rule.kind == UpdateRule::Kind::AdamW; }

  void set_rates(double new_lr, double new_momentum) {
    require(new_lr >= 0 && std::isfinite(new_lr), "optimizer: the learning rate must be finite and not negative, got ",
            new_lr);
    require(new_momentum >= 0 && (is_adam() ? new_momentum < 1 : std::isfinite(new_momentum)), "optimizer: ",
            is_adam() ? "the first beta must be in [0, 1)" : "the momentum must be finite and not negative", ", got ",
            new_momentum);
    note_host_work("setting an optimizer's rates, as a schedule does,");
    // Starting or ending the momentum changes the kernel's arguments, so a captured step must not be replayed. Dropping
    // the arrays of rates, which that step reads, makes it refuse.
    if (!is_adam() && (momentum == 0) != (new_momentum == 0)) rates.clear();
    lr = new_lr;
    momentum = new_momentum;
    for (const Array& copy : rates) write_rates(copy);
  }

  // The kernels read the rates from the device's memory, so that a replayed step sees new ones.
  Array rates_on(Device device) {
    const auto found = std::ranges::find(rates, device, &Array::device);
    if (found != rates.end()) return *found;
    write_rates(rates.emplace_back(Array::empty({2}, DType::Float64, device)));
    return rates.back();
  }

  void write_rates(const Array& copy) const {
    fill(copy.select(0, 0), lr);
    fill(copy.select(0, 1), momentum);
  }

  // Brings the state to the parameter's device, dtype and layout, making what is missing.
  ParameterUpdate prepare(ParameterRecord& state) {
    const Array& parameter = array_of(state.parameter);
    const Shape layout = parameter.layout();
    const bool has_momentum = is_adam() || momentum != 0;
    // SGD's first step with momentum is not dampened.
    state.prepare_steps(/*restarts=*/has_momentum && !state.first_moment.defined());
    if (has_momentum) state.first_moment = state.following(state.first_moment, parameter.shape);
    if (rule.kind != UpdateRule::Kind::SGD) state.second_moment = state.following(state.second_moment, parameter.shape);
    ParameterUpdate update{.parameter = dense(parameter, layout),
                           .grad = dense(array_of(state.parameter.grad()), layout),
                           .first_moment = has_momentum ? state.first_moment : Array{},
                           .second_moment = state.second_moment,
                           .steps = state.steps,
                           .rates = rates_on(parameter.device())};
    for (const Array* lasting : {&update.first_moment, &update.second_moment, &update.steps, &update.rates})
      note_lasting(*lasting);
    return update;
  }

  UpdateRule rule;
  std::vector<ParameterRecord> states;
  double lr = 0;
  double momentum = 0;
  std::optional<double> initial_lr;
  bool is_loaded = false;    // the rates come from a saved state, and no schedule has set them since
  std::vector<Array> rates;  // one copy for each device
};

// An optimizer's state that has been checked and copied. The call puts it in place, and cannot fail.
struct OptimizerLoad {
  OptimizerLoad(optim::Optimizer& optimizer, const StateDict& state);
  void operator()();

  optim::Optimizer* optimizer;
  std::vector<ParameterGroup> groups;
};

}  // namespace hem::detail

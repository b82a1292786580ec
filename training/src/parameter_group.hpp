#pragma once

#include <algorithm>
#include <cmath>
#include <hem/optim.hpp>

#include "autograd/src/op.hpp"

namespace hem::detail {

struct ParameterState {
  Tensor parameter;
  Array first_moment = {};
  Array second_moment = {};
  Array steps = {};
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
  ParameterUpdate prepare(ParameterState& state) {
    const Array& parameter = array_of(state.parameter);
    const Shape layout = parameter.layout();
    const auto follow = [&](Array& moment) {
      const bool is_new = !moment.defined();
      moment = is_new ? parameter.empty_like()
                      : dense(to_device(to_dtype(moment, parameter.dtype), parameter.device()), layout);
      if (is_new) fill(moment, 0);
    };
    const bool has_momentum = is_adam() || momentum != 0;
    // SGD's first step with momentum is not dampened.
    if (!state.steps.defined() || (has_momentum && !state.first_moment.defined()))
      state.steps = array_of(zeros({}, {.dtype = DType::Float64, .device = parameter.device()}));
    state.steps = to_device(state.steps, parameter.device());
    if (has_momentum) follow(state.first_moment);
    if (rule.kind != UpdateRule::Kind::SGD) follow(state.second_moment);
    ParameterUpdate update{.parameter = dense(parameter, layout),
                           .grad = dense(array_of(state.parameter.grad()), layout),
                           .first_moment = has_momentum ? state.first_moment : Array{},
                           .second_moment = state.second_moment,
                           .steps = state.steps,
                           .rates = rates_on(parameter.device())};
    if (StepObserver* observer = StepObserver::current()) {
      for (const Array& lasting : {update.first_moment, update.second_moment, update.steps, update.rates})
        observer->on_lasting_array(lasting);
    }
    return update;
  }

  UpdateRule rule;
  std::vector<ParameterState> states;
  double lr = 0;
  double momentum = 0;
  std::optional<double> initial_lr;
  std::vector<Array> rates;  // one copy for each device
};

}  // namespace hem::detail

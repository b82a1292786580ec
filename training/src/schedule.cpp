#include <algorithm>
#include <cmath>
#include <hem/schedule.hpp>
#include <limits>
#include <numbers>
#include <tuple>

#include "framework/src/check.hpp"
#include "io/src/state_fields.hpp"
#include "training/src/parameter_group.hpp"

namespace hem::optim {

using detail::require;

namespace {

double along_cosine(double from, double to, double share) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * share)) / 2;
}
double ratio(int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

// For use in a constructor's initialiser, before the schedule first changes the optimizer.
template <class Value, class... Parts>
Value checked(Value value, bool holds, const Parts&... parts) {
  require(holds, parts...);
  return value;
}

OneCycleOptions checked(const OneCycleOptions& options) {
  require(options.max_lr > 0 && options.total_steps > 0, "OneCycleLR: max_lr and total_steps must be positive, got ",
          options.max_lr, " and ", options.total_steps);
  require(options.pct_start >= 0 && options.pct_start <= 1, "OneCycleLR: pct_start must be from 0 to 1, got ",
          options.pct_start);
  require(options.div_factor > 0 && options.final_div_factor > 0,
          "OneCycleLR: div_factor and final_div_factor must be positive");
  require(
      options.base_momentum >= 0 && options.base_momentum < 1 && options.max_momentum >= 0 && options.max_momentum < 1,
      "OneCycleLR: base_momentum and max_momentum must be in [0, 1)");
  return options;
}

std::vector<double> rates_of(const detail::OptimizerLink& optimizer) {
  std::vector<double> rates(optimizer->group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = optimizer->lr(group);
  return rates;
}

double worst_metric(PlateauMode mode) {
  switch (mode) {
    case PlateauMode::Min:
      return std::numeric_limits<double>::infinity();
    case PlateauMode::Max:
      return -std::numeric_limits<double>::infinity();
  }
  detail::unhandled("PlateauMode", mode);
}

bool is_better(double metric, double best, const PlateauOptions& options) {
  switch (options.mode) {
    case PlateauMode::Min:
      return metric < best * (1 - options.threshold);
    case PlateauMode::Max:
      return metric > best * (1 + options.threshold);
  }
  detail::unhandled("PlateauMode", options.mode);
}

}  // namespace

Schedule::Schedule(Optimizer& optimizer, Curve curve) : optimizer_(optimizer), curve_(std::move(curve)) { apply(0); }

void Schedule::step() { apply(steps_ + 1); }

StateDict Schedule::state_dict() const { return {{"steps", detail::field(steps_)}}; }

void Schedule::load_state_dict(const StateDict& state) {
  const int64_t steps = detail::count_field(state, "steps");
  if (rates_of(optimizer_) == rates_set_ && (rates_set_.empty() || !optimizer_.group(0).is_loaded)) apply(steps);
  steps_ = steps;
}

void Schedule::apply(int64_t step) {
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
    const Setting setting = curve_(step, optimizer_->initial_lr(group));
    optimizer_->set_lr(setting.lr, group);
    optimizer_.group(group).is_loaded = false;
    if (setting.momentum) optimizer_->set_momentum(*setting.momentum, group);
  }
  steps_ = step;
  rates_set_ = rates_of(optimizer_);
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, const OneCycleOptions& options)
    : Schedule(optimizer, [cycle = checked(options)](int64_t step, double /*initial_lr*/) {
        const auto last = static_cast<double>(cycle.total_steps - 1);
        const double peak = cycle.pct_start * static_cast<double>(cycle.total_steps) - 1;
        const double now = std::min(static_cast<double>(step), last);
        const bool rising = now <= peak;
        const double from_peak = now == peak ? 0 : rising ? 1 - now / peak : (now - peak) / (last - peak);
        const double floor = cycle.max_lr / cycle.div_factor / (rising ? 1 : cycle.final_div_factor);
        Setting setting{along_cosine(cycle.max_lr, floor, from_peak)};
        if (cycle.cycle_momentum) setting.momentum = along_cosine(cycle.base_momentum, cycle.max_momentum, from_peak);
        return setting;
      }) {}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : Schedule(optimizer, [gamma, size = checked(step_size, step_size > 0 && gamma >= 0,
                                                 "StepLR: needs step_size > 0 and gamma >= 0, got ", step_size, " and ",
                                                 gamma)](int64_t step, double initial_lr) {
        const int64_t cuts = step / size;
        return Setting{initial_lr * std::pow(gamma, cuts)};
      }) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min)
    : Schedule(optimizer, [eta_min, steps = checked(t_max, t_max > 0 && eta_min >= 0,
                                                    "CosineAnnealingLR: needs t_max > 0 and eta_min >= 0, got ", t_max,
                                                    " and ", eta_min)](int64_t step, double initial_lr) {
        return Setting{along_cosine(initial_lr, eta_min, ratio(step, steps))};
      }) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearOptions& options)
    : Schedule(optimizer,
               [line = checked(
                    options, options.total_iters >= 0 && options.start_factor >= 0 && options.end_factor >= 0,
                    "LinearLR: total_iters and the factors must not be negative")](int64_t step, double initial_lr) {
                 return Setting{initial_lr * std::lerp(line.start_factor, line.end_factor,
                                                       step < line.total_iters ? ratio(step, line.total_iters) : 1)};
               }) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor)
    : Schedule(optimizer, [factor = std::move(factor)](int64_t step, double initial_lr) {
        require(factor != nullptr, "LambdaLR: the function is empty");
        return Setting{initial_lr * factor(step)};
      }) {}

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<Schedule>& schedules,
                           const std::vector<int64_t>& milestones)
    : Schedule(optimizer, joined(optimizer, schedules, milestones)) {}

Schedule::Curve SequentialLR::joined(const Optimizer& optimizer, const std::vector<Schedule>& schedules,
                                     const std::vector<int64_t>& milestones) {
  require(schedules.size() == milestones.size() + 1 && std::ranges::is_sorted(milestones) &&
              (milestones.empty() || milestones.front() >= 0),
          "SequentialLR: needs milestones rising from 0, one fewer than the ", schedules.size(), " schedules; got ",
          Shape(milestones));
  for (const Schedule& schedule : schedules)
    require(schedule.optimizer_.operator->() == &optimizer,
            "SequentialLR: one of the schedules belongs to another optimizer");
  return [schedules, milestones](int64_t step, double initial_lr) {
    const int64_t passed = std::ranges::upper_bound(milestones, step) - milestones.begin();
    return schedules[passed].curve_(step - (passed > 0 ? milestones[passed - 1] : 0), initial_lr);
  };
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options)
    : optimizer_(optimizer), options_(options), best_(worst_metric(options.mode)) {
  require(options.factor >= 0 && options.factor < 1, "ReduceLROnPlateau: the factor must be in [0, 1), got ",
          options.factor);
  require(options.patience >= 0 && options.cooldown >= 0,
          "ReduceLROnPlateau: patience and cooldown must not be negative");
  require(options.threshold >= 0 && options.min_lr >= 0 && options.eps >= 0,
          "ReduceLROnPlateau: threshold, min_lr and eps must not be negative, got ", options.threshold, ", ",
          options.min_lr, " and ", options.eps);
}

StateDict ReduceLROnPlateau::state_dict() const {
  return {{"best", detail::field(best_)},
          {"bad_steps", detail::field(bad_steps_)},
          {"cooldown_left", detail::field(cooldown_left_)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  std::tie(best_, bad_steps_, cooldown_left_) =
      std::tuple(detail::real_field(state, "best"), detail::count_field(state, "bad_steps"),
                 detail::count_field(state, "cooldown_left"));
}

void ReduceLROnPlateau::step(double metric) {
  const std::vector<double> rates = rates_of(optimizer_);
  const bool better = is_better(metric, best_, options_);
  if (better) best_ = metric;
  bad_steps_ = better || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  if (cooldown_left_ > 0) --cooldown_left_;
  if (bad_steps_ <= options_.patience) return;
  for (std::size_t group = 0; group < rates.size(); ++group) {
    const double lower = std::max(rates[group] * options_.factor, options_.min_lr);
    if (rates[group] - lower > options_.eps) optimizer_->set_lr(lower, group);
  }
  cooldown_left_ = options_.cooldown;
  bad_steps_ = 0;
}

}  // namespace hem::optim

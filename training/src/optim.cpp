#include <algorithm>
#include <cmath>
#include <hem/optim.hpp>
#include <unordered_set>

#include "training/src/parameter_group.hpp"

namespace hem::optim {

using namespace detail;

namespace {

// Whether a step updates the parameter. Throws if it should, and cannot.
bool check_if_stepped(const Tensor& parameter) {
  if (!parameter.grad().defined() || parameter.numel() == 0) return false;
  require_real("optimizer", parameter, {parameter.grad()});
  require_writable("optimizer", parameter);
  return true;
}

}  // namespace

Optimizer::Optimizer() : addresses_{std::make_shared<Optimizer*>(this)} {}
Optimizer::Optimizer(Optimizer&& other) noexcept { *this = std::move(other); }

Optimizer::Optimizer(const std::string& name, const std::vector<Tensor>& parameters, double lr, double momentum)
    : Optimizer() {
  require(!name.empty(), "optimizer: the name is empty");
  custom_name_ = name;
  add_group(parameters, {}, lr, momentum);
}

Optimizer& Optimizer::operator=(Optimizer&& other) noexcept {
  if (this == &other) return *this;
  groups_ = std::move(other.groups_);
  custom_name_ = std::move(other.custom_name_);
  std::erase_if(addresses_, [](const auto& address) { return address.use_count() == 1; });
  for (std::shared_ptr<Optimizer*>& address : std::exchange(other.addresses_, {}))
    *addresses_.emplace_back(std::move(address)) = this;
  return *this;
}

Optimizer::~Optimizer() {
  for (const std::shared_ptr<Optimizer*>& address : addresses_) *address = nullptr;
}

const std::vector<std::unique_ptr<ParameterGroup>>& Optimizer::checked_groups() const {
  require(!addresses_.empty(), "this optimizer has been moved from; use the one that it moved into");
  return groups_;
}

void Optimizer::add_param_group(const std::vector<Tensor>& parameters, double lr, std::optional<double> momentum) {
  add_group(parameters, at(0).rule, lr, momentum.value_or(at(0).momentum));
}

void Optimizer::add_group(const std::vector<Tensor>& parameters, const UpdateRule& rule, double lr, double momentum) {
  require(!parameters.empty(), "optimizer: there are no parameters; are they registered with the module?");
  require(rule.weight_decay >= 0 && rule.eps >= 0 && std::isfinite(rule.weight_decay + rule.eps),
          "optimizer: weight_decay and eps must be finite and not negative, got ", rule.weight_decay, " and ",
          rule.eps);
  require(std::isfinite(rule.dampening), "optimizer: the dampening must be finite, got ", rule.dampening);
  require(rule.square_decay >= 0 && rule.square_decay < 1,
          "optimizer: the second beta, or alpha, must be in [0, 1), got ", rule.square_decay);
  require(!rule.nesterov || (momentum > 0 && rule.dampening == 0),
          "optimizer: Nesterov needs a momentum and no dampening");
  auto group = std::make_unique<ParameterGroup>();
  group->rule = rule;
  group->set_rates(lr, momentum);

  std::unordered_set<const TensorImpl*> elsewhere;
  for (const auto& other : checked_groups()) {
    for (const ParameterRecord& state : other->states) elsewhere.insert(&impl_of(state.parameter));
  }
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    require(parameter.is_leaf(), "optimizer: the parameter of shape ", parameter.shape(),
            " is the result of an op, and gets no gradient; call requires_grad_() last");
    require(!elsewhere.contains(&impl_of(parameter)), "optimizer: the parameter of shape ", parameter.shape(),
            " is in another group already");
    if (seen.insert(&impl_of(parameter)).second) group->states.push_back({parameter});
  }
  groups_.push_back(std::move(group));
}

void Optimizer::update(const Tensor& /*parameter*/, ParameterState& /*state*/) {
  fail("optimizer: ", custom_name_, " does not override update(const Tensor&, ParameterState&)");
}

void Optimizer::update_each_parameter() {
  for (const auto& group : groups_) {
    for (const ParameterRecord& record : group->states) check_if_stepped(record.parameter);
  }
  const ProfileScope scope("optimizer", {});
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    Tensor rates;
    for (ParameterRecord& record : groups_[number]->states) {
      const Tensor& parameter = record.parameter;
      if (!check_if_stepped(parameter)) continue;
      if (!rates.defined() || rates.device() != parameter.device() || rates.dtype() != parameter.dtype()) {
        const Array lasting = groups_[number]->rates_on(parameter.device());
        note_lasting(lasting);
        rates = wrap(lasting).to(parameter.dtype());
      }
      record.prepare_steps();
      note_lasting(record.steps);
      wrap(record.steps).add_(1);
      ParameterState state(record, number, rates);
      update(parameter, state);
    }
  }
}

void Optimizer::step() {
  const NoGrad no_grad;
  update_parameters();
}

void Optimizer::update_parameters() {
  if (!checked_groups().empty() && !custom_name_.empty()) return update_each_parameter();
  // Neighbours of one group, device and dtype, which a GPU updates together.
  struct Run {
    const ParameterGroup* group;
    std::vector<const Tensor*> parameters = {};
    std::vector<ParameterUpdate> updates = {};
  };
  // All that can fail comes before the first update.
  std::vector<Run> runs;
  for (const auto& group : groups_) {
    for (ParameterRecord& state : group->states) {
      const Tensor& parameter = state.parameter;
      if (!check_if_stepped(parameter)) continue;
      const Tensor* last = runs.empty() || runs.back().group != group.get() ? nullptr : runs.back().parameters.back();
      if (last == nullptr || last->device() != parameter.device() || last->dtype() != parameter.dtype())
        runs.push_back({group.get()});
      runs.back().parameters.push_back(&parameter);
      runs.back().updates.push_back(group->prepare(state));
    }
  }
  for (const auto& [group, parameters, updates] : runs) {
    const ProfileScope scope("optimizer", {std::ssize(updates)});
    backend(updates.front().parameter).update(updates, group->rule);
    for (std::size_t i = 0; i < updates.size(); ++i) finish_write(*parameters[i], updates[i].parameter);
  }
}

void Optimizer::zero_grad(const ZeroGradOptions& options) {
  for (const auto& group : checked_groups()) {
    for (const ParameterRecord& state : group->states) clear_grad(state.parameter, options);
  }
}

ParameterGroup& Optimizer::at(std::size_t group) const {
  require(group < group_count(), "optimizer: there is no group ", group, " among its ", groups_.size());
  return *groups_[group];
}

std::size_t Optimizer::group_count() const { return checked_groups().size(); }
double Optimizer::lr(std::size_t group) const { return at(group).lr; }
double Optimizer::momentum(std::size_t group) const { return at(group).momentum; }
void Optimizer::set_lr(double lr, std::size_t group) { at(group).set_rates(lr, momentum(group)); }
void Optimizer::set_momentum(double momentum, std::size_t group) { at(group).set_rates(lr(group), momentum); }

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_lr(lr, group);
}

double Optimizer::initial_lr(std::size_t group) {
  std::optional<double>& initial = at(group).initial_lr;
  return initial.emplace(initial.value_or(lr(group)));
}

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options) { add_param_group(parameters, options); }
Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options) { add_param_group(parameters, options); }
AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options) {
  add_param_group(parameters, options);
}
RMSprop::RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options) {
  add_param_group(parameters, options);
}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options) {
  add_group(parameters,
            {.weight_decay = options.weight_decay, .dampening = options.dampening, .nesterov = options.nesterov},
            options.lr, options.momentum);
}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group(parameters,
            {.kind = UpdateRule::Kind::Adam,
             .weight_decay = options.weight_decay,
             .square_decay = options.betas[1],
             .eps = options.eps},
            options.lr, options.betas[0]);
}

void AdamW::add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options) {
  add_group(parameters,
            {.kind = UpdateRule::Kind::AdamW,
             .weight_decay = options.weight_decay,
             .square_decay = options.betas[1],
             .eps = options.eps},
            options.lr, options.betas[0]);
}

void RMSprop::add_param_group(const std::vector<Tensor>& parameters, const RMSpropOptions& options) {
  add_group(parameters,
            {.kind = UpdateRule::Kind::RMSprop,
             .weight_decay = options.weight_decay,
             .square_decay = options.alpha,
             .eps = options.eps},
            options.lr, options.momentum);
}

}  // namespace hem::optim

namespace hem::detail {

OptimizerLink::OptimizerLink(optim::Optimizer& optimizer) {
  optimizer.checked_groups();
  address_ = optimizer.addresses_.front();
}

ParameterGroup& OptimizerLink::group(std::size_t index) const { return (*this)->at(index); }

optim::Optimizer* OptimizerLink::operator->() const {
  require(address_ != nullptr, "this schedule has been moved from; use the one that it moved into");
  require(*address_ != nullptr, "the schedule's optimizer has been destroyed; keep it for as long as the schedule");
  return *address_;
}

}  // namespace hem::detail

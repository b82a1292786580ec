// An optimizer's `state_dict` and `load_state_dict`.

#include <array>
#include <cmath>

#include "io/src/state_fields.hpp"
#include "training/src/parameter_group.hpp"

namespace hem::optim {

using namespace detail;

namespace {

constexpr std::array<std::pair<const char*, Array ParameterState::*>, 3> state_arrays{
    {{"first_moment", &ParameterState::first_moment},
     {"second_moment", &ParameterState::second_moment},
     {"steps", &ParameterState::steps}}};

const char* name_of(UpdateRule::Kind kind) {
  switch (kind) {
    case UpdateRule::Kind::SGD:
      return "SGD";
    case UpdateRule::Kind::Adam:
      return "Adam";
    case UpdateRule::Kind::AdamW:
      return "AdamW";
    case UpdateRule::Kind::RMSprop:
      return "RMSprop";
  }
  unhandled("UpdateRule::Kind", kind);
}

// Such as "AdamW of 12, AdamW of 2": each group's rule and number of parameters.
std::string outline(const std::vector<std::unique_ptr<ParameterGroup>>& groups) {
  std::string result;
  for (const auto& group : groups)
    result += text(result.empty() ? "" : ", ", name_of(group->rule.kind), " of ", group->states.size());
  return result;
}

ParameterGroup loaded(const ParameterGroup& old, const StateDict& state, std::size_t number) {
  ParameterGroup group = old;
  group.rates.clear();
  group.set_rates(real_field(state, text(number, ".lr")), real_field(state, text(number, ".momentum")));
  group.initial_lr.reset();
  if (const std::string key = text(number, ".initial_lr"); state.contains(key))
    group.initial_lr = real_field(state, key);
  for (std::size_t index = 0; index < group.states.size(); ++index) {
    ParameterState& own = group.states[index];
    for (const auto& [name, member] : state_arrays) {
      const std::string key = text(number, '.', index, '.', name);
      own.*member = {};
      // Adam keeps all three for a parameter that it has stepped, and RMSprop all but perhaps the first.
      const bool kept =
          group.is_adam() || (group.rule.kind == UpdateRule::Kind::RMSprop && member != &ParameterState::first_moment);
      if (!state.contains(key) && !(kept && state.contains(text(number, '.', index, ".steps")))) continue;
      const Tensor& value = state.at(key);
      if (member == &ParameterState::steps) {
        const double steps = real_field(state, key);
        require(steps >= 0 && std::isfinite(steps), '"', key, "\" is out of range: ", steps);
      } else {
        require(value.shape() == own.parameter.shape(), '"', key, "\" has shape ", value.shape(),
                ", and its parameter has ", own.parameter.shape());
        require(member == &ParameterState::first_moment || group.rule.kind != UpdateRule::Kind::SGD, "SGD has no \"",
                key, '"');
      }
      own.*member = array_of(value.detach().clone());
    }
  }
  return group;
}

}  // namespace

StateDict Optimizer::state_dict() const {
  StateDict state;
  state.metadata["groups"] = outline(groups_);
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const ParameterGroup& group = *groups_[number];
    state[text(number, ".lr")] = field(group.lr);
    state[text(number, ".momentum")] = field(group.momentum);
    if (group.initial_lr) state[text(number, ".initial_lr")] = field(*group.initial_lr);
    for (std::size_t index = 0; index < group.states.size(); ++index) {
      for (const auto& [name, member] : state_arrays) {
        if (const Array& array = group.states[index].*member; array.defined())
          state[text(number, '.', index, '.', name)] = wrap(array);
      }
    }
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  const auto found = state.metadata.find("groups");
  require(found != state.metadata.end(), "this is not the state of one of hem's optimizers");
  require(found->second == outline(groups_), "the state is for ", found->second, " parameters, and this is ",
          outline(groups_));
  std::vector<ParameterGroup> groups;
  groups.reserve(groups_.size());
  for (const auto& group : groups_) groups.push_back(loaded(*group, state, groups.size()));
  for (std::size_t number = 0; number < groups.size(); ++number) *groups_[number] = std::move(groups[number]);
}

}  // namespace hem::optim

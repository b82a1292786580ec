// An optimizer's `state_dict` and `load_state_dict`.

#include <array>
#include <cmath>

#include "io/src/state_fields.hpp"
#include "training/src/parameter_group.hpp"

namespace hem {
namespace optim {

using namespace detail;

namespace {

constexpr std::array<std::pair<const char*, Array ParameterRecord::*>, 3> state_arrays{
    {{"first_moment", &ParameterRecord::first_moment},
     {"second_moment", &ParameterRecord::second_moment},
     {"steps", &ParameterRecord::steps}}};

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
std::string outline(const std::vector<std::unique_ptr<ParameterGroup>>& groups, const std::string& custom_name) {
  std::string result;
  for (const auto& group : groups)
    result +=
        text(result.empty() ? "" : ", ", custom_name.empty() ? name_of(group->rule.kind) : "your own " + custom_name,
             " of ", group->states.size());
  return result;
}

Array loaded_steps(const StateDict& state, const std::string& key) {
  const double steps = real_field(state, key);
  require(steps >= 0 && std::isfinite(steps), '"', key, "\" is out of range: ", steps);
  return array_of(field(steps));
}

void load_moments(ParameterRecord& own, const ParameterGroup& group, const StateDict& state,
                  const std::string& prefix) {
  for (const auto& [name, member] : state_arrays) {
    const std::string key = prefix + name;
    // Adam keeps all three for a parameter that it has stepped, and RMSprop all but perhaps the first.
    const bool kept =
        group.is_adam() || (group.rule.kind == UpdateRule::Kind::RMSprop && member != &ParameterRecord::first_moment);
    if (!state.contains(key) && !(kept && state.contains(prefix + "steps"))) continue;
    if (member == &ParameterRecord::steps) {
      own.steps = loaded_steps(state, key);
      continue;
    }
    const Tensor& value = state.at(key);
    require(value.shape() == own.parameter.shape(), '"', key, "\" has shape ", value.shape(),
            ", and its parameter has ", own.parameter.shape());
    require(member == &ParameterRecord::first_moment || group.rule.kind != UpdateRule::Kind::SGD, "SGD has no \"", key,
            '"');
    own.*member = array_of(value.detach().clone());
  }
}

// A buffer may have any shape, so the parameter's own stands in the metadata.
void load_buffers(ParameterRecord& own, const StateDict& state, const std::string& prefix) {
  const auto shape = state.metadata.find(prefix + "shape");
  require(shape != state.metadata.end() && shape->second == text(own.parameter.shape()), "the state \"", prefix,
          "*\" is not for a parameter of shape ", own.parameter.shape());
  for (const auto& [key, value] : state) {
    if (!key.starts_with(prefix)) continue;
    if (key == prefix + "steps") {
      own.steps = loaded_steps(state, key);
    } else {
      own.buffers[key.substr(prefix.size())] = array_of(value.detach().clone());
    }
  }
}

}  // namespace

StateDict Optimizer::state_dict() const {
  StateDict state;
  state.metadata["groups"] = outline(checked_groups(), custom_name_);
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const ParameterGroup& group = *groups_[number];
    state[text(number, ".lr")] = field(group.lr);
    state[text(number, ".momentum")] = field(group.momentum);
    if (group.initial_lr) state[text(number, ".initial_lr")] = field(*group.initial_lr);
    for (std::size_t index = 0; index < group.states.size(); ++index) {
      const ParameterRecord& record = group.states[index];
      const std::string prefix = text(number, '.', index, '.');
      for (const auto& [name, member] : state_arrays) {
        if ((record.*member).defined()) state[prefix + name] = wrap(record.*member);
      }
      for (const auto& [name, buffer] : record.buffers) state[prefix + name] = wrap(buffer);
      if (!custom_name_.empty()) state.metadata[prefix + "shape"] = text(record.parameter.shape());
    }
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) { OptimizerLoad(*this, state)(); }

}  // namespace optim

detail::OptimizerLoad::OptimizerLoad(optim::Optimizer& optimizer, const StateDict& state) : optimizer(&optimizer) {
  const std::string outline = optim::outline(optimizer.checked_groups(), optimizer.custom_name_);
  const auto found = state.metadata.find("groups");
  require(found != state.metadata.end(), "this is not the state of one of hem's optimizers");
  require(found->second == outline, "the state is for ", found->second, " parameters, and this is ", outline);
  for (const auto& old : optimizer.groups_) {
    const std::size_t number = groups.size();
    ParameterGroup& group = groups.emplace_back();
    group.rule = old->rule;
    group.is_loaded = true;
    group.set_rates(real_field(state, text(number, ".lr")), real_field(state, text(number, ".momentum")));
    if (const std::string key = text(number, ".initial_lr"); state.contains(key))
      group.initial_lr = real_field(state, key);
    for (const ParameterRecord& record : old->states) {
      const std::string prefix = text(number, '.', group.states.size(), '.');
      ParameterRecord& own = group.states.emplace_back(ParameterRecord{record.parameter});
      optimizer.custom_name_.empty() ? optim::load_moments(own, group, state, prefix)
                                     : optim::load_buffers(own, state, prefix);
    }
  }
}

void detail::OptimizerLoad::operator()() {
  for (std::size_t number = 0; number < groups.size(); ++number)
    *optimizer->groups_[number] = std::move(groups[number]);
}

}  // namespace hem

#pragma once

#include <atomic>
#include <hem/nn/module.hpp>

#include "autograd/src/hook_list.hpp"

namespace hem::nn {

// A registered parameter or buffer.
struct Module::Slot {
  std::string name;
  Tensor tensor;
  bool is_parameter;
};

}  // namespace hem::nn

namespace hem::detail {

// The part of a module that stays at one address while the module moves.
struct ModuleState {
  static const std::shared_ptr<ModuleState>& of(const nn::Module& module) { return module.module_state_; }

  // For a Graph, which holds a whole model's tensors under their dotted keys.
  static void add_slot(nn::Module& module, const std::string& key, const Tensor& tensor, bool is_parameter) {
    module.slots_.emplace_back(new nn::Module::Slot{.name = key, .tensor = tensor, .is_parameter = is_parameter});
  }
  // Calls `visit(key, tensor, is_parameter)` for each entry of the state dict, with the module's own handle.
  template <class Visit>
  static void visit_slots(const nn::Module& module, const Visit& visit) {
    module.visit_slots({}, [&](const std::string& key, const nn::Module::Slot& slot) {
      visit(key, const_cast<Tensor&>(slot.tensor), slot.is_parameter);
    });
  }

  explicit ModuleState(nn::Module& module) : module(&module), root(&module) {}

  nn::Module* module;
  const nn::Module* root;
  HostState<bool, StateKind::TrainingMode> is_training{true};
  HostState<int64_t, StateKind::Children> edits;  // of its list of children
  HookList<Tensor, Tensor> forward_hooks;
  bool is_moved_from = false;
  std::atomic<bool> has_warned = false;  // of a layer that it runs but does not own
};

// Reading it tells a captured step that the step depends on the list of children.
int64_t count_edits(const nn::Module& module);

inline std::string dotted(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + "." + name;
}

}  // namespace hem::detail

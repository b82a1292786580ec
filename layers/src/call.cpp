// Calling a layer: its hooks, its name in errors, and the check that the caller owns it.

#include "layers/src/call.hpp"

#include <algorithm>
#include <iostream>
#include <utility>

#include "autograd/src/tracer.hpp"
#include "framework/src/check.hpp"
#include "layers/src/module_state.hpp"
#include "layers/src/summary.hpp"

namespace hem::detail {
namespace {

// One call of a layer on this thread, for as long as it lasts.
struct Call {
  static inline thread_local Call* innermost = nullptr;

  explicit Call(const nn::Module& layer) : layer(layer), outer(std::exchange(innermost, this)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { innermost = outer; }

  const nn::Module& layer;
  Call* outer;
  bool runs_hooks = false;  // what a hook calls is no part of the model
};

// A frozen layer, such as a teacher, may well live outside the model. So this is a warning, and only for the others.
void warn_if_unregistered(const nn::Module& layer, const Call* call) {
  if (call == nullptr || call->runs_hooks) return;
  ModuleState& caller = *ModuleState::of(call->layer);
  if (caller.root == ModuleState::of(layer)->root || caller.has_warned) return;
  std::vector<Tensor> strays = layer.parameters();
  std::erase_if(strays, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  if (strays.empty()) return;
  for (; call != nullptr; call = call->outer) {
    for (const Tensor& owned : ModuleState::of(call->layer)->root->parameters())
      std::erase_if(strays, [&](const Tensor& parameter) { return parameter.is_same(owned); });
  }
  if (strays.empty() || caller.has_warned.exchange(true)) return;
  std::cerr << text("hem: ", layer_title(*caller.module), " runs a ", layer.name(),
                    " that it never registered, so the model's parameters(), state_dict(), to() and train() miss it. "
                    "Pass it to register_module or append, or freeze it with requires_grad_(false).\n");
}

auto hooks_of(const nn::Module& layer) {
  const std::shared_ptr<ModuleState>& state = ModuleState::of(layer);
  return state->forward_hooks.get(state);
}

}  // namespace

std::string layer_title(const nn::Module& layer) {
  return layer.path().empty() ? layer.name() : text("layer \"", layer.path(), "\" (", layer.name(), ")");
}

LayerError::LayerError(const nn::Module& layer, const Error& cause)
    : Error(text(layer_title(layer), ": ", cause.what())) {}

bool is_running(const nn::Module& layer) {
  for (const Call* call = Call::innermost; call != nullptr; call = call->outer) {
    if (&call->layer == &layer) return true;
  }
  return false;
}

bool needs_own_call(const nn::Module& layer) {
  return Summary::active != nullptr || is_tracing() || hooks_of(layer) != nullptr ||
         ModuleState::of(layer)->is_moved_from;
}

Tensor LayerBase::call_forward(const Tensor& input, bool can_replace_output, const std::function<Tensor()>& forward) {
  require_not_moved_from();
  return as_layer(*this, [&] {
    warn_if_unregistered(*this, Call::innermost);
    count_edits(*this);
    Call call(*this);
    Tensor output = is_tracing()                 ? Tracer::current()->call_layer(*this, input, forward)
                    : Summary::active != nullptr ? Summary::active->watch(*this, forward)
                                                 : forward();
    const auto hooks = hooks_of(*this);
    if (!hooks) return output;
    call.runs_hooks = true;
    for (const auto& hook : *hooks) {
      const Tensor given = (*hook)(input, output);
      if (!given.defined()) continue;
      require(can_replace_output, "a forward hook can replace only an output that is a single tensor");
      output = given;
    }
    return output;
  });
}

}  // namespace hem::detail

namespace hem::nn {

Tensor Layer::operator()(const Tensor& x) {
  return call_forward(x, /*can_replace_output=*/true, [&] { return forward(x); });
}

RemovableHandle Module::register_forward_hook(Hook<Tensor, Tensor> hook) {
  require_not_moved_from();
  detail::require(dynamic_cast<detail::LayerBase*>(this) != nullptr, "register_forward_hook: a ", name(),
                  " is never called as a layer, so the hook would not run; derive it from nn::Layer or nn::LayerOf, or "
                  "hook one of its children");
  return module_state_->forward_hooks.add(module_state_, std::move(hook));
}

}  // namespace hem::nn

// A module's `state_dict` and `load_state_dict`.

#include "layers/src/state.hpp"

#include <algorithm>
#include <array>
#include <hem/ops/creation.hpp>
#include <hem/tape.hpp>
#include <set>

#include "autograd/src/tensor_impl.hpp"
#include "layers/src/mismatch.hpp"
#include "layers/src/module_state.hpp"

namespace hem {
namespace {

bool ends_in(const std::string& key, std::string_view name) {
  return key == name || key.ends_with(detail::text('.', name));
}

// PyTorch's DataParallel and torch.compile wrap a model, or a part of it, and add their own names to its keys. This
// takes those names out, unless the model really has them.
std::string unwrapped(std::string key, const StateDict& own) {
  constexpr std::string_view compiled = "_orig_mod.";
  constexpr std::string_view parallel = "module.";
  for (std::size_t at = 0; !own.contains(key) && (at = key.find(compiled)) != std::string::npos;)
    key.erase(at, compiled.size());
  while (!own.contains(key) && key.starts_with(parallel)) key.erase(0, parallel.size());
  return key;
}

// The model's key for one of the file's.
std::string own_key(const std::string& key, const StateDict& own) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> spellings{
      {{"parametrizations.weight.original0", "weight_g"},
       {"parametrizations.weight.original1", "weight_v"},
       {"parametrizations.weight.original", "weight_orig"},
       {"parametrizations.weight.0._u", "weight_u"},
       {"parametrizations.weight.0._v", "weight_v"}}};
  std::string result = key;
  for (const auto& [theirs, ours] : spellings) {
    if (!own.contains(result) && ends_in(result, theirs))
      result.replace(result.size() - theirs.size(), theirs.size(), ours);
  }
  return unwrapped(result, own);
}

}  // namespace

StateDict nn::Module::state_dict() const {
  StateDict state;
  visit_slots({}, [&](const std::string& key, const Slot& slot) { state[key] = slot.tensor.detach(); });
  return state;
}

nn::LoadResult nn::Module::load_state_dict(const StateDict& state, const LoadOptions& options) {
  const detail::PreparedLoad load(state_dict(), name(), state, options);
  load();
  return load.result;
}

detail::PreparedLoad::PreparedLoad(const StateDict& own, const std::string& owner, const StateDict& state,
                                   const nn::LoadOptions& options) {
  const NoGrad no_grad;
  std::vector<std::string> misshapen;
  std::set<std::string> found;
  for (const auto& [given, value] : state) {
    const std::string key = own_key(given, own);
    if (!own.contains(key) || (key != given && state.contains(key)) || !found.insert(key).second) {
      result.unexpected_keys.push_back(given);
    } else if (!value.defined() || value.shape() != own.at(key).shape()) {
      misshapen.push_back(detail::text(given, " is ", value.defined() ? detail::text(value.shape()) : "undefined",
                                       " where the model has ", own.at(key).shape()));
    } else {
      copies.emplace_back(own.at(key), value);
    }
  }
  for (const auto& [key, tensor] : own) {
    if (!found.contains(key) && !ends_in(key, "num_batches_tracked")) result.missing_keys.push_back(key);
  }
  const bool keys_fit = !options.strict || (result.missing_keys.empty() && result.unexpected_keys.empty());
  if (!keys_fit || !misshapen.empty()) {
    detail::fail("load_state_dict: the state does not fit this ", owner, ", which is unchanged",
                 keys_fit ? "" : detail::describe_key_mismatch(result, state, own),
                 detail::listed_briefly("wrong shape", misshapen));
  }

  // All values are converted first: that can fail, and the state may be made of the model's own tensors.
  for (auto& [target, value] : copies) {
    detail::require_writable("load_state_dict", target);
    value = empty_like(target).copy_(value);
  }
}

void detail::PreparedLoad::operator()() const {
  for (const auto& [target, value] : copies) target.copy_(value);
}

}  // namespace hem

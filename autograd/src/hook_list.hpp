#pragma once

#include <hem/hook.hpp>
#include <memory>
#include <vector>

#include "framework/src/step_observer.hpp"

namespace hem::detail {

// The hooks of a tensor, a node or a module, which is the `owner` below. A change makes a new list, so hooks may be
// added and removed while the old one runs.
template <class... Tensors>
class HookList {
 public:
  using Entry = std::shared_ptr<const Hook<Tensors...>>;
  using Entries = std::shared_ptr<const std::vector<Entry>>;  // nullptr if there are none

  template <class Owner>
  Entries get(const std::shared_ptr<Owner>& owner) {
    return entries_.get(owner, [](const Entries&) { return std::string("a hook has been registered or removed"); });
  }

  template <class Owner>
  RemovableHandle add(const std::shared_ptr<Owner>& owner, Hook<Tensors...> hook) {
    const Entry entry = std::make_shared<Hook<Tensors...>>(std::move(hook));
    edit(owner, [&](std::vector<Entry>& entries) { entries.push_back(entry); });
    return RemovableHandle([this, owner = std::weak_ptr(owner), entry = std::weak_ptr(entry)] {
      if (const auto alive = owner.lock(); alive && !entry.expired())
        edit(alive, [&](std::vector<Entry>& entries) { std::erase(entries, entry.lock()); });
    });
  }

 private:
  template <class Owner, class Change>
  void edit(const std::shared_ptr<Owner>& owner, const Change& change) {
    const Entries old = get(owner);
    std::vector<Entry> entries = old ? *old : std::vector<Entry>();
    change(entries);
    entries_.set(owner, entries.empty() ? nullptr : std::make_shared<std::vector<Entry>>(std::move(entries)));
  }

  HostState<Entries, StateKind::Hooks> entries_;
};

}  // namespace hem::detail

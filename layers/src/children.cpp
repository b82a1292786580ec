// A module's list of children: adding, replacing, removing and finding them.

#include <algorithm>
#include <hem/nn/containers.hpp>
#include <set>

#include "framework/src/check.hpp"
#include "layers/src/call.hpp"
#include "layers/src/module_state.hpp"
#include "layers/src/repr.hpp"

namespace hem {

void detail::refuse_child(const nn::Module& parent, const nn::Module& child, const std::type_info& wanted) {
  fail(parent.name(), ": module \"", child.path(), "\" is a ", child.name(), ", not a ", class_name(wanted));
}

int64_t detail::count_edits(const nn::Module& module) {
  const std::shared_ptr<ModuleState>& state = ModuleState::of(module);
  return state->edits.get(state, [&](int64_t) { return text("the layers of a ", module.name(), " have changed"); });
}

namespace nn {

using detail::dotted, detail::ModuleState, detail::require;

namespace {

int64_t checked_index(const Module& parent, int64_t index, int64_t count, int64_t end) {
  if (index < -count || index >= end)
    detail::fail(parent.name(), " has ", count, " modules, and none at index ", index);
  return index < 0 ? index + count : index;
}

void require_adoptable(const std::unique_ptr<Module>& module) {
  require(module != nullptr, "cannot register a null pointer as a module");
  if (ModuleState::of(*module)->is_moved_from)
    detail::fail("cannot register this ", module->name(), ": it has been moved from; a layer has one place in a model");
}

void require_idle(const Module& module) {
  if (detail::is_running(module)) detail::fail(module.name(), ": cannot change the model's layers while they run");
}

}  // namespace

void Module::set_place(const Module& root, const std::string& path) {
  module_state_->root = &root;
  path_ = path;
  for (const auto& [name, module] : children_) module->set_place(root, dotted(path, name));
}

void Module::note_new_children() {
  module_state_->edits.set(module_state_, detail::count_edits(*this) + 1);
  module_state_->is_moved_from = false;  // like a vector, an emptied container may be filled again
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> module) {
  require_adoptable(module);
  require_free(name);
  module->set_place(*module_state_->root, dotted(path_, name));
  note_new_children();
  return *children_.emplace_back(name, std::move(module)).second;
}

// At `index`, takes a child out, or puts `added` in. Those after it that are named by their index get the new one.
std::unique_ptr<Module> Module::splice_child(int64_t index, std::unique_ptr<Module> added) {
  require_idle(*this);
  const int64_t shift = added ? 1 : -1;
  std::vector<std::string> names;
  for (const auto& [name, module] : children_) {
    const auto old = std::ssize(names);
    names.push_back(old >= index && name == std::to_string(old) ? std::to_string(old + shift) : name);
  }
  added ? names.insert(names.begin() + index, std::to_string(index)) : names.erase(names.begin() + index);
  std::set<std::string> taken;
  for (const std::string& name : names)
    require(taken.insert(name).second, "cannot renumber the modules: two would be called \"", name, '"');

  std::unique_ptr<Module> removed;
  if (added) {
    children_.emplace(children_.begin() + index, "", std::move(added));
  } else {
    removed = std::move(children_[index].second);
    children_.erase(children_.begin() + index);
    removed->set_place(*removed, "");
  }
  for (std::size_t place = 0; place < names.size(); ++place) children_[place].first = names[place];
  set_place(*module_state_->root, path_);
  note_new_children();
  return removed;
}

Module& Module::insert_child(int64_t index, std::unique_ptr<Module> module) {
  require_adoptable(module);
  index = checked_index(*this, index, child_count(), child_count() + 1);
  splice_child(index, std::move(module));
  return child(index);
}

std::unique_ptr<Module> Module::remove_child(int64_t index) {
  require_idle(child(index));
  return splice_child(checked_index(*this, index, child_count(), child_count()), nullptr);
}

Module& Module::replace_child(int64_t index, std::unique_ptr<Module> module) {
  require_adoptable(module);
  require_idle(*this);
  require_idle(child(index));
  auto& [name, place] = children_[checked_index(*this, index, child_count(), child_count())];
  module->set_place(*module_state_->root, dotted(path_, name));
  place = std::move(module);
  note_new_children();
  return *place;
}

Module& Module::child(int64_t index) const {
  detail::count_edits(*this);
  return *children_[checked_index(*this, index, child_count(), child_count())].second;
}

Module& Module::find_submodule(const std::string& path) const {
  require_not_moved_from();
  if (path.empty()) return *module_state_->module;
  const std::string first = path.substr(0, path.find('.'));
  std::string names;
  for (const auto& [name, module] : children_) {
    if (name == path) return *module;
    if (name == first && path.size() > first.size() + 1) return module->find_submodule(path.substr(first.size() + 1));
    names += (names.empty() ? "" : ", ") + name;
  }
  detail::fail("get_submodule: there is no \"", dotted(path_, path), "\"; the ", name(),
               path_.empty() ? "" : " \"" + path_ + '"', " has ", names.empty() ? "no modules" : names);
}

}  // namespace nn
}  // namespace hem

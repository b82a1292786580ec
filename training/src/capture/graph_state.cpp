#include "training/src/capture/graph_state.hpp"

#include <algorithm>
#include <hem/tape.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {
namespace {

[[noreturn]] void refuse_change(StateKind kind, const std::string& subject) {
  switch (kind) {
    case StateKind::Gradient:
      fail("capture: the gradient of a tensor of ", subject,
           " is not the one that the step was captured with; begin the step with zero_grad(), or to add up several "
           "steps, clear it with zero_grad({.set_to_none = false})");
    case StateKind::RequiresGrad:
      fail("capture: a parameter of ", subject,
           " has been frozen or thawed since the step was captured; call capture again");
    case StateKind::TrainingMode:
      fail("capture: the step was captured with its ", subject,
           "; go back to that mode first, or capture another step for this one");
    case StateKind::Children:
    case StateKind::Hooks:
      fail("capture: ", subject, " since the step was captured; call capture again");
  }
  unhandled("StateKind", kind);
}

// A module whose state has gone was destroyed or assigned to.
bool has_changed(const StateSnapshot& state) {
  const std::shared_ptr<const void> owner = state.owner.lock();
  return owner != nullptr ? !state.is_current() : state.kind == StateKind::Children;
}

}  // namespace

// States are told apart by address. No address is reused, since a snapshot's weak pointer keeps its owner's memory.
void GraphState::add_read(StateSnapshot state, std::string subject) {
  if (new_owners_.contains(state.owner) || writes_.contains(state.address)) return;
  const auto [entry, is_first] = read_index_.try_emplace(state.address, reads_.size());
  if (is_first) reads_.push_back({std::move(state), std::move(subject)});
  reads_[entry->second].in_grad_mode |= is_grad_enabled();
}

void GraphState::add_write(StateSnapshot state) {
  const void* address = state.address;
  writes_.insert_or_assign(address, std::move(state));
}

void GraphState::finish() {
  std::set<std::weak_ptr<const void>, std::owner_less<>> gradient_owners;
  for (const auto& [address, state] : writes_) {
    if (state.kind == StateKind::Gradient) gradient_owners.insert(state.owner);
  }
  // Every op looks at `requires_grad`, but it matters in two cases only. The step stores the tensor's own gradient. Or
  // the step stores other gradients, and the tensor is frozen, so that thawing it could add its own.
  std::erase_if(reads_, [&](const Read& read) {
    const bool could_get_gradient = read.state.is_unset && read.in_grad_mode && !gradient_owners.empty();
    return read.state.kind == StateKind::RequiresGrad && !gradient_owners.contains(read.state.owner) &&
           !could_get_gradient;
  });
  std::erase_if(reads_, [](const Read& read) { return read.state.owner.expired(); });
  std::erase_if(writes_, [](const auto& entry) { return entry.second.owner.expired(); });
  read_index_.clear();
  new_owners_.clear();
}

bool GraphState::replaces_read_gradient() const {
  return std::ranges::any_of(reads_, [](const Read& read) {
    return read.state.kind == StateKind::Gradient && !read.state.is_unset && has_changed(read.state);
  });
}

void GraphState::require_unchanged() const {
  for (const Read& read : reads_) {
    if (has_changed(read.state)) refuse_change(read.state.kind, read.subject);
  }
}

void GraphState::repeat_writes() const {
  for (const auto& [address, state] : writes_) {
    if (const auto owner = state.owner.lock()) state.restore();
  }
}

}  // namespace hem::detail

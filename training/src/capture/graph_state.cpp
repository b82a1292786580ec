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
           " is not the one that the step was recorded with; begin the step with zero_grad(), or to add up several "
           "steps, clear it with zero_grad({.set_to_none = false})");
    case StateKind::RequiresGrad:
      fail("capture: a parameter of ", subject,
           " has been frozen or thawed since the step was recorded; call capture again");
    case StateKind::TrainingMode:
      fail("capture: the step was recorded with its ", subject,
           "; go back to that mode first, or capture another step for this one");
  }
  unhandled("StateKind", kind);
}

}  // namespace

// Addresses tell states apart, since a snapshot's weak pointer keeps a dead owner's block from being reused.
void GraphState::add_read(StateSnapshot state, std::string subject) {
  if (state.kind == StateKind::RequiresGrad && !is_grad_enabled()) return;  // under NoGrad it decides nothing
  if (new_owners_.contains(state.owner) || writes_.contains(state.address)) return;
  if (read_addresses_.insert(state.address).second) reads_.push_back({std::move(state), std::move(subject)});
}

void GraphState::add_write(StateSnapshot state) {
  const void* address = state.address;
  writes_.insert_or_assign(address, std::move(state));
}

void GraphState::finish() {
  // Which tensors require a gradient changes the work only of a step that stores gradients.
  const bool stores_gradients =
      std::ranges::any_of(writes_, [](const auto& entry) { return entry.second.kind == StateKind::Gradient; });
  std::erase_if(reads_,
                [&](const Read& read) { return read.state.kind == StateKind::RequiresGrad && !stores_gradients; });
  std::erase_if(writes_, [](const auto& entry) { return entry.second.owner.expired(); });
  read_addresses_.clear();
  new_owners_.clear();
}

void GraphState::require_unchanged() const {
  for (const auto& [state, subject] : reads_) {
    if (const auto owner = state.owner.lock(); owner && !state.is_current()) refuse_change(state.kind, subject);
  }
}

void GraphState::repeat_writes() const {
  for (const auto& [address, state] : writes_) {
    if (const auto owner = state.owner.lock()) state.restore();
  }
}

}  // namespace hem::detail

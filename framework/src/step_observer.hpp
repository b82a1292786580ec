#pragma once

// The one interface through which the library reports to hem::capture.
//
// A replayed step repeats its kernels but not its host code, so capture has to learn what that code relied on and what
// it changed. While it captures, it installs a StepObserver on the thread. At all other times there is none: the
// reports do nothing and a HostState is a plain variable, so a reader of the tensor, the tape or a layer can skip both.
//
// New state that outlives a step has three options: keep it in a tensor or an Array, keep it in a HostState, or call
// `note_host_work` before changing it. tests/training/host_state_test.cpp fails until it is told which.

#include <cstdint>
#include <functional>
#include <hem/device.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "framework/src/installed.hpp"

namespace hem {
class Generator;
}

namespace hem::detail {

struct Array;
struct Sequence;
struct Storage;

// What a HostState holds. Capture has a rule and an error message for each.
enum class StateKind : std::uint8_t { Gradient, RequiresGrad, TrainingMode, Children, Hooks };

// The value that a HostState had at one moment. The two functions may be called only while `owner` is alive.
struct StateSnapshot {
  StateKind kind;
  const void* address;
  std::weak_ptr<const void> owner;
  bool is_unset;  // the value is false, or an undefined tensor
  std::function<bool()> is_current;
  std::function<void()> restore;
};

class StepObserver {
 public:
  using Scope = Installed<StepObserver>;
  static StepObserver* current() { return Scope::current(); }

  // Memory. The observer stands in for the device's allocator.
  virtual void* allocate(std::int64_t bytes, Device device) = 0;
  virtual void deallocate(void* block, std::int64_t bytes, Device device) = 0;
  virtual void on_storage(const std::shared_ptr<Storage>& storage) = 0;
  // A tensor's handle is used, or has just been made. The pointer shares the ownership of the handle.
  virtual void on_handle(const std::shared_ptr<const Array>& handle, bool is_new) = 0;
  // An array that is set up once and then carried from step to step, such as an optimizer's momentum.
  virtual void on_lasting_array(const Array& array) = 0;

  // The host. `subject` names the state's owner in an error.
  virtual void on_state_read(StateSnapshot state, std::string subject) = 0;
  virtual void on_state_write(StateSnapshot state) = 0;
  virtual void on_host_work(std::string_view doing) = 0;
  // Takes the generator's place in telling `sequence` where the random numbers for `out` start.
  virtual void on_draw(Sequence& sequence, const Generator& generator, const Array& out) = 0;

 protected:
  ~StepObserver() = default;
};

// Call it before work that only the host can do. `doing` reads like "seeding a Generator".
inline void note_host_work(std::string_view doing) {
  if (StepObserver* observer = StepObserver::current()) observer->on_host_work(doing);
}

// A variable on the host that a step may read or write, with `get` and `set` as the only ways in. Both take the object
// that the variable lives in, so that an observer can tell when it has gone.
template <class T, StateKind Kind, class Equal = std::equal_to<>>
class HostState {
 public:
  explicit HostState(T value = {}) : value_(std::move(value)) {}

  // `describe(value)` names the owner, and is called for an observer only.
  template <class Owner, class Describe>
  const T& get(const std::shared_ptr<Owner>& owner, const Describe& describe) {
    if (StepObserver* observer = StepObserver::current()) report_read(*observer, owner, describe);
    return value_;
  }

  template <class Owner>
  void set(const std::shared_ptr<Owner>& owner, T value) {
    value_ = std::move(value);
    if (StepObserver* observer = StepObserver::current()) report_write(*observer, owner);
  }

 private:
  template <class Owner, class Describe>
  [[gnu::cold]] void report_read(StepObserver& observer, const std::shared_ptr<Owner>& owner,
                                 const Describe& describe) {
    observer.on_state_read(snapshot(owner), describe(value_));
  }

  template <class Owner>
  [[gnu::cold]] void report_write(StepObserver& observer, const std::shared_ptr<Owner>& owner) {
    observer.on_state_write(snapshot(owner));
  }

  StateSnapshot snapshot(const std::weak_ptr<const void>& owner) {
    return {.kind = Kind,
            .address = this,
            .owner = owner,
            .is_unset = Equal()(value_, T{}),
            .is_current = [this, then = value_] { return Equal()(value_, then); },
            .restore = [this, then = value_] { value_ = then; }};
  }

  T value_;
};

}  // namespace hem::detail

#pragma once

#include <atomic>
#include <utility>

namespace hem::detail {

// Makes an object this thread's `current` one of its type, for as long as this lives. nullptr hides an outer one.
template <class T>
class Installed {
 public:
  explicit Installed(T* object) : outer_(std::exchange(on_this_thread, object)) { ++scopes_on_all_threads; }
  Installed(const Installed&) = delete;
  Installed& operator=(const Installed&) = delete;
  ~Installed() {
    on_this_thread = outer_;
    --scopes_on_all_threads;
  }

  static T* current() {
    if (scopes_on_all_threads.load(std::memory_order_relaxed) == 0) [[likely]]
      return nullptr;
    return on_this_thread;
  }

 private:
  // The count spares the hot paths a look at a thread-local variable, which is a call in a shared library.
  static inline constinit std::atomic<int> scopes_on_all_threads = 0;
  static inline constinit thread_local T* on_this_thread = nullptr;

  T* outer_;
};

}  // namespace hem::detail

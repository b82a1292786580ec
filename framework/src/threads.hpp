#pragma once

#include <cstdint>

namespace hem::detail {

// A reference to a callable that outlives it. Unlike std::function, it never allocates.
template <class... Args>
class FunctionRef {
 public:
  template <class Function>
  FunctionRef(const Function& function)
      : function_(&function),
        call_([](const void* erased, Args... args) { (*static_cast<const Function*>(erased))(args...); }) {}

  void operator()(Args... args) const { call_(function_, args...); }

 private:
  const void* function_;
  void (*call_)(const void*, Args...);
};

// Calls `body(begin, end)` on ranges that cover the tasks. The ranges vary with the number of threads, so a task's
// result must not depend on them. `cost` is roughly the elements that one task touches; little work stays serial.
void parallel_for(std::int64_t tasks, std::int64_t cost, FunctionRef<std::int64_t, std::int64_t> body);

// Makes every later `parallel_for` on the calling thread serial. It is for a loader's workers, which run beside the
// training threads.
void stay_on_this_thread();

}  // namespace hem::detail

#pragma once

#include <functional>
#include <hem/tensor.hpp>
#include <type_traits>
#include <utility>

namespace hem {

/// A function that is shown some tensors. If it returns a defined tensor, that takes the place of the last of them.
/// It may also return nothing.
template <class... Tensors>
class Hook {
 public:
  template <std::invocable<const Tensors&...> Function>
  Hook(Function function) {
    if constexpr (std::is_void_v<std::invoke_result_t<Function, const Tensors&...>>) {
      function_ = [function = std::move(function)](const Tensors&... tensors) mutable {
        function(tensors...);
        return Tensor();
      };
    } else {
      function_ = std::move(function);
    }
  }

  Tensor operator()(const Tensors&... tensors) const { return function_(tensors...); }

 private:
  std::function<Tensor(const Tensors&...)> function_;
};

/// What registering a hook returns. The hook stays if the handle is dropped.
class RemovableHandle {
 public:
  RemovableHandle() = default;
  explicit RemovableHandle(std::function<void()> remove) : remove_(std::move(remove)) {}

  /// Does nothing if the hook or its owner has gone already. A hook may remove itself.
  void remove() const {
    if (remove_) remove_();
  }

 private:
  std::function<void()> remove_;
};

}  // namespace hem

#pragma once

#include <concepts>
#include <functional>
#include <hem/tensor.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace hem {
namespace detail {

class Replayer {
 public:
  using Step = std::function<Tensor(const std::vector<Tensor>&)>;

  Replayer(Device device, bool has_step);
  Replayer(Replayer&& other) noexcept;
  Replayer& operator=(Replayer&& other) noexcept;
  ~Replayer();

  Tensor call(const Step& step, const std::vector<Tensor>& inputs);

 private:
  struct Variant;

  Device device_;
  std::vector<std::unique_ptr<Variant>> variants_;
};

}  // namespace detail

/// What `capture` returns. Each call does the step's work exactly once.
template <class Step>
class CapturedStep {
 public:
  /// The same as `capture`.
  CapturedStep(Device device, Step step) : replayer_(device, is_given(step)), step_(std::move(step)) {}

  /// Takes the step's own arguments, and gives its result, if it has one, detached from the tape.
  template <std::same_as<Tensor>... Inputs>
  auto operator()(const Inputs&... inputs) {
    return call<std::invoke_result_t<Step&, const Inputs&...>>({inputs...}, std::index_sequence_for<Inputs...>());
  }

 private:
  static bool is_given([[maybe_unused]] const Step& step) {
    if constexpr (std::is_constructible_v<bool, Step> && !std::is_empty_v<Step>) return static_cast<bool>(step);
    return true;
  }

  template <class Result, std::size_t... Index>
  Result call(const std::vector<Tensor>& inputs, std::index_sequence<Index...> /*indices*/) {
    static_assert(std::is_void_v<Result> || std::is_same_v<Result, Tensor>, "a step returns a Tensor or nothing");
    const auto step = [this]([[maybe_unused]] const std::vector<Tensor>& given) {
      if constexpr (std::is_void_v<Result>) {
        step_(given[Index]...);
        return Tensor();
      } else {
        return step_(given[Index]...);
      }
    };
    return static_cast<Result>(replayer_.call(step, inputs));
  }

  detail::Replayer replayer_;
  Step step_;
};

/// Lets a GPU replay a step as one CUDA graph; the CPU calls it plainly. The step takes any number of tensors, and
/// returns a Tensor or nothing. For each set of argument shapes, the first call is plain, the second is captured, and
/// later ones replay. Rates, step counts, random draws and running statistics go on changing. Host code is not
/// replayed, so step a schedule outside; reading a value back inside is an error.
template <class Step>
CapturedStep<Step> capture(Device device, Step step) {
  return {device, std::move(step)};
}

}  // namespace hem

#pragma once

#include <functional>
#include <hem/device.hpp>

namespace hem {

/// A training step that does its work once for each call.
class CapturedStep {
 public:
  void operator()();

 private:
  friend CapturedStep capture(Device device, std::function<void()> step);
  explicit CapturedStep(std::function<void()> step) : step_(std::move(step)) {}

  std::function<void()> step_;
};

/// Marks a step as one that a GPU may replay instead of calling: it keeps its shapes, reads nothing back to the host,
/// and takes new data through `copy_`. Today it is called plainly on every device.
CapturedStep capture(Device device, std::function<void()> step);

}  // namespace hem

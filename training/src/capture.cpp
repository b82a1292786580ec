#include <hem/capture.hpp>

#include "framework/src/check.hpp"

namespace hem {

void CapturedStep::operator()() { step_(); }

CapturedStep capture(Device device, std::function<void()> step) {
  detail::require(step != nullptr, "capture: the step is an empty function");
  synchronize(device);
  return CapturedStep(std::move(step));
}

}  // namespace hem

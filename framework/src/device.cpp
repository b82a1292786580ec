#include <atomic>
#include <charconv>
#include <hem/cuda.hpp>
#include <hem/device.hpp>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem {
namespace {

constinit std::atomic<bool> tf32_convolution = cuda::Settings().tf32_convolution;
constinit std::atomic<bool> tf32_matmul = cuda::Settings().tf32_matmul;
constinit std::atomic<bool> uses_cudnn = cuda::Settings().cudnn;

}  // namespace

Device Device::cuda(int index) {
  detail::require(index >= 0, "a GPU's index must be 0 or more, got ", index);
  Device device;
  device.index_ = index;
  return device;
}

Device Device::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + prefix.size(), end, index);
    if (error == std::errc() && stop == end) return cuda(index);
  }
  detail::fail("unknown device \"", name, "\"; use cpu, cuda or cuda:N");
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.is_cpu() ? stream << "cpu" : stream << "cuda:" << device.index();
}

std::string describe(Device device) { return detail::text(device, " (", detail::backend(device).describe(), ")"); }
void synchronize(Device device) { detail::backend(device).synchronize(); }
MemoryStats memory_stats(Device device) { return detail::backend(device).allocator().stats(); }
void reset_peak_memory_stats(Device device) { detail::backend(device).allocator().reset_peak(); }
void empty_cache(Device device) { detail::backend(device).allocator().empty_cache(); }

cuda::Settings cuda::settings() {
  return {.tf32_convolution = tf32_convolution, .tf32_matmul = tf32_matmul, .cudnn = uses_cudnn};
}

void cuda::set_settings(const Settings& settings) {
  tf32_convolution = settings.tf32_convolution;
  tf32_matmul = settings.tf32_matmul;
  uses_cudnn = settings.cudnn;
}

}  // namespace hem

#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace hem {

/// Where a tensor's elements live. The default is the CPU. A GPU that is absent is refused on first use.
class Device {
 public:
  Device() = default;
  /// The same as `Device()`.
  static Device cpu() { return {}; }
  /// Does not check that the GPU exists.
  static Device cuda(int index = 0);
  /// Reads `cpu`, `cuda` or `cuda:N`.
  static Device parse(std::string_view name);

  /// Exactly one of these two holds.
  bool is_cpu() const { return index_ < 0; }
  bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number, or -1 for the CPU.
  int index() const { return index_; }

  bool operator==(const Device&) const = default;

 private:
  int index_ = -1;
};

/// Prints `cpu` or `cuda:N`.
std::ostream& operator<<(std::ostream& stream, Device device);

/// How many GPUs hem can use: 0 without a GPU, without a driver, or in a build without CUDA.
int cuda_device_count();

/// One line for logs: the GPU's name, or the CPU's instruction set and threads.
std::string describe(Device device);

/// Waits for the device's queued work, and throws if any of it met a bad value.
void synchronize(Device device);

/// What one device's allocator holds.
struct MemoryStats {
  std::int64_t live_bytes = 0;    ///< held by tensors now
  std::int64_t peak_bytes = 0;    ///< the most that was live at once
  std::int64_t cached_bytes = 0;  ///< freed, and kept for reuse
};

/// For all threads together. This and the next two take the CPU by default.
MemoryStats memory_stats(Device device = {});
/// Starts `peak_bytes` afresh from what is live.
void reset_peak_memory_stats(Device device = {});
/// Returns the cached memory to the system, and on the CPU also the working memory that threads keep.
void empty_cache(Device device = {});

}  // namespace hem

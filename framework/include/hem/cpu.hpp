#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace hem {

/// Sets the threads of CPU kernels, from 1 to 1024. Results do not depend on it. The default is
/// OMP_NUM_THREADS, or else the CPUs that the affinity mask and a container's quota allow.
void set_num_threads(int count);
/// The count in force, set or default.
int get_num_threads();

/// Calls `body(first, last)` on hem's threads, for ranges that cover [begin, end) and hold at least `grain_size`
/// indices each, unless there are fewer in all. The ranges vary with the number of threads. An exception reaches the
/// caller, and a loop inside the body is serial.
void parallel_for(std::int64_t begin, std::int64_t end, std::int64_t grain_size,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

/// The instruction sets that both this build and this CPU have, widest last.
std::vector<std::string> instruction_sets();
/// The one in use: the widest, or the one that the environment variable HEM_SIMD names.
std::string instruction_set();

namespace cpu {

/// How the CPU computes.
struct Settings {
  /// Float32 convolutions may use Winograd's algorithm. It is up to three times as fast as the direct sums, but an
  /// outlier, an infinity or a NaN in the data then disturbs outputs nearby whose windows do not cover it.
  bool winograd = true;
  /// Float32 convolutions and matrix products may round their factors to bfloat16, where that is faster. Tensors and
  /// sums stay Float32. A CPU without fast instructions for it ignores this, and `describe` says so. Set it before
  /// `freeze`.
  bool bfloat16_products = false;
};

/// The settings hold for the whole process.
Settings settings();
void set_settings(const Settings& settings);

}  // namespace cpu
}  // namespace hem

#include "cpu/src/cpu_backend.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <hem/cpu.hpp>
#include <memory>

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/check.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail {
namespace cpu {
namespace {

void* acquire(int64_t bytes) {
  constexpr int64_t cache_line = 64;
  void* block = nullptr;
  return posix_memalign(&block, cache_line, bytes) == 0 ? block : nullptr;
}

void release(void* block) { std::free(block); }

const char* bfloat16_note() {
  if (!hem::cpu::settings().bfloat16_products) return "";
  switch (bfloat16_units()) {
    case Bfloat16Units::None:
      return ", bfloat16 products ignored for want of AVX512-BF16";
    case Bfloat16Units::Slow:
      return ", bfloat16 products ignored as slower than float32 on this CPU";
    case Bfloat16Units::Fast:
      return ", bfloat16 products";
  }
  unhandled("Bfloat16Units", bfloat16_units());
}

constexpr int64_t cache_limit = unless_sanitized(int64_t{2} << 30);

}  // namespace

Allocator& scratch_allocator(int64_t bytes) {
  constexpr int64_t largest_own_block = int64_t{1} << 20;
  // A static object's destructor may still run an op after the main thread's allocator has gone.
  static thread_local bool ended = false;
  if (bytes > largest_own_block || ended) return cpu_backend().allocator();
  static thread_local struct Own {
    // It is on the heap, since a forked child reuses the thread-local memory of the threads that it has lost.
    std::unique_ptr<Allocator> allocator = std::make_unique<Allocator>(
        Device::cpu(), BlockCache::Source{acquire, release}, unless_sanitized(8 * largest_own_block));
    ~Own() { ended = true; }
  } own;
  return *own.allocator;
}

CpuBackend::CpuBackend() : allocator_(Device::cpu(), {acquire, release}, cache_limit) {}

std::string CpuBackend::describe() {
  return text(instruction_set(), ", ", get_num_threads(), get_num_threads() == 1 ? " thread" : " threads",
              bfloat16_note());
}

// The best of a few rounds, since the first wakes the threads.
double CpuBackend::peak_multiply_adds() {
  constexpr int64_t cost_worth_a_thread = 1 << 20;
  double peak = 0;
  for (int round = 0; round < 5; ++round) {
    std::atomic<int64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    parallel_for(int64_t{4} * get_num_threads(), cost_worth_a_thread, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) done += kernels<float>().spin();
    });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    peak = std::max(peak, static_cast<double>(done) / time.count());
  }
  return peak;
}

void CpuBackend::upload(void* target, const void* host, int64_t bytes) {
  if (bytes > 0) std::memcpy(target, host, bytes);
}

}  // namespace cpu

Backend& cpu_backend() {
  static auto* const instance = new cpu::CpuBackend;
  return *instance;
}

}  // namespace hem::detail

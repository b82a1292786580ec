#include "cpu/src/cpu_backend.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <hem/cpu.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {
namespace cpu {
namespace {

void* acquire(int64_t bytes) {
  constexpr int64_t huge_page = int64_t{2} << 20;
  constexpr int64_t cache_line = 64;
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= huge_page ? huge_page : cache_line, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_page) madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return block;
}

void release(void* block) { std::free(block); }

constexpr int64_t cache_limit = unless_sanitized(int64_t{2} << 30);

}  // namespace

Allocator& scratch_allocator(int64_t bytes) {
  constexpr int64_t largest_own_block = int64_t{1} << 20;
  // A static object's destructor may still run an op after the main thread's allocator has gone.
  static thread_local bool ended = false;
  if (bytes > largest_own_block || ended) return cpu_backend().allocator();
  static thread_local struct Own {
    Allocator allocator{Device::cpu(), {acquire, release}, unless_sanitized(8 * largest_own_block)};
    ~Own() { ended = true; }
  } own;
  return own.allocator;
}

CpuBackend::CpuBackend() : allocator_(Device::cpu(), {acquire, release}, cache_limit) {}

std::string CpuBackend::describe() {
  return text(instruction_set(), ", ", get_num_threads(), get_num_threads() == 1 ? " thread" : " threads");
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

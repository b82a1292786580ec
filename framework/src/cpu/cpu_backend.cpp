#include "framework/src/cpu/cpu_backend.hpp"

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

constexpr int64_t cache_limit = unless_sanitized(int64_t{2} << 30);

}  // namespace

CpuBackend::CpuBackend() : allocator_(Device::cpu(), {acquire, [](void* block) { std::free(block); }}, cache_limit) {}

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

#pragma once

#include <cstdint>
#include <functional>
#include <hem/device.hpp>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace hem::detail {

// Keeps freed blocks for reuse: a training step asks for the same sizes each time, and fresh pages are slow.
class Allocator {
 public:
  // Where fresh blocks come from.
  struct Source {
    std::function<void*(std::int64_t bytes)> acquire;  // gives nullptr when memory is short
    std::function<void(void*)> release;
  };

  // With a `cache_limit` of 0, blocks have their exact size and go straight back.
  Allocator(Device device, Source source, std::int64_t cache_limit);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  void* allocate(std::int64_t bytes);
  void deallocate(void* block, std::int64_t bytes);

  MemoryStats stats();
  void reset_peak();
  void empty_cache();

 private:
  // The cached blocks of one size.
  struct Bin {
    std::vector<void*> blocks;
    std::uint64_t last_used = 0;  // by `clock_`, which counts deallocations
  };

  std::int64_t block_size(std::int64_t bytes) const;
  void shrink_cache_to(std::int64_t bytes);

  Device device_;
  Source source_;
  std::int64_t cache_limit_;
  std::mutex mutex_;
  std::unordered_map<std::int64_t, Bin> bins_;
  std::uint64_t clock_ = 0;
  MemoryStats stats_;
};

// AddressSanitizer sees an overrun or a late use only in a block that is neither rounded up nor cached.
constexpr std::int64_t unless_sanitized([[maybe_unused]] std::int64_t cache_limit) {
#ifdef __SANITIZE_ADDRESS__
  return 0;
#else
  return cache_limit;
#endif
}

}  // namespace hem::detail

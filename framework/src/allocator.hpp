#pragma once

#include <cstdint>
#include <hem/device.hpp>
#include <mutex>

#include "framework/src/block_cache.hpp"
#include "framework/src/page_heap.hpp"

// GCC and Clang announce it in different ways.
#if defined(__SANITIZE_ADDRESS__)
#define HEM_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HEM_ADDRESS_SANITIZER
#endif
#endif

namespace hem::detail {

// Keeps freed memory for reuse, since fresh pages are slow. Large blocks on the CPU come from a PageHeap, and all
// others from a BlockCache over `source`. Any thread may call it, and so may a forked child.
class Allocator {
 public:
  // With a `cache_limit` of 0, all blocks come from `source` in their exact size, and go straight back.
  Allocator(Device device, BlockCache::Source source, std::int64_t cache_limit);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  void* allocate(std::int64_t bytes);
  void deallocate(void* block, std::int64_t bytes);

  MemoryStats stats();
  void reset_peak();
  // On the CPU it empties the other allocators too: each thread has one for its working memory.
  void empty_cache();

 private:
  struct All;
  static All& all();

  bool is_for_heap(std::int64_t bytes) const;
  std::int64_t block_size(std::int64_t bytes) const;
  void release_cached();

  Device device_;
  bool has_heap_;
  std::mutex mutex_;
  BlockCache blocks_;
  PageHeap heap_;
  std::int64_t live_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
};

// AddressSanitizer sees an overrun or a late use only in a block that is neither rounded up nor cached.
constexpr std::int64_t unless_sanitized([[maybe_unused]] std::int64_t cache_limit) {
#ifdef HEM_ADDRESS_SANITIZER
  return 0;
#else
  return cache_limit;
#endif
}

}  // namespace hem::detail

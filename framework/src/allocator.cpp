#include "framework/src/allocator.hpp"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <vector>

#include "framework/src/check.hpp"

namespace hem::detail {
namespace {

constexpr int64_t least_heap_block = 64 << 10;
constexpr int64_t largest_block = int64_t{1} << 60;  // more than any machine has, and safe to round up

// What a BlockCache may keep beyond its peak. A miss costs a GPU far more than it costs malloc.
int64_t allowance(Device device) { return device.is_cpu() ? 256 << 10 : 64 << 20; }

}  // namespace

// The CPU's allocators. A forked child has one thread only, and would wait for ever for a lock that another
// held at the time. So the thread that forks takes all their locks first.
struct Allocator::All {
  All() { pthread_atfork(lock, unlock, unlock); }

  static void lock() {
    all().mutex.lock();
    for (Allocator* allocator : all().members) allocator->mutex_.lock();
  }
  static void unlock() {
    for (Allocator* allocator : all().members) allocator->mutex_.unlock();
    all().mutex.unlock();
  }

  std::mutex mutex;
  std::vector<Allocator*> members;
};

Allocator::All& Allocator::all() {
  static All& allocators = *new All;  // never destroyed, since threads may outlive static objects
  return allocators;
}

Allocator::Allocator(Device device, BlockCache::Source source, int64_t cache_limit)
    : device_(device),
      has_heap_(device.is_cpu() && cache_limit > 0),
      blocks_(std::move(source), cache_limit, allowance(device)),
      heap_(cache_limit) {
  if (!device.is_cpu()) return;
  const std::lock_guard lock(all().mutex);
  all().members.push_back(this);
}

Allocator::~Allocator() {
  const std::lock_guard lock(all().mutex);
  std::erase(all().members, this);
}

bool Allocator::is_for_heap(int64_t bytes) const { return has_heap_ && bytes >= least_heap_block; }

int64_t Allocator::block_size(int64_t bytes) const {
  return is_for_heap(bytes) ? PageHeap::block_size(bytes) : blocks_.block_size(bytes);
}

void* Allocator::allocate(int64_t bytes) {
  if (bytes == 0) return nullptr;
  const int64_t size = block_size(std::min(bytes, largest_block));
  const auto take = [&] { return is_for_heap(bytes) ? heap_.take(size) : blocks_.take(size); };
  const std::lock_guard lock(mutex_);
  void* block = take();
  if (block == nullptr) {
    release_cached();
    block = take();
  }
  require(block != nullptr, "out of memory on ", device_, ": could not allocate ", bytes, " bytes with ", live_bytes_,
          " in use; free some tensors or use a smaller batch");
  live_bytes_ += size;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return block;
}

void Allocator::deallocate(void* block, int64_t bytes) {
  if (block == nullptr) return;
  const int64_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  live_bytes_ -= size;
  if (is_for_heap(bytes)) {
    heap_.give_back(block, size);
  } else {
    blocks_.give_back(block, size);
  }
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return {.live_bytes = live_bytes_,
          .peak_bytes = peak_bytes_,
          .cached_bytes = blocks_.cached_bytes() + heap_.cached_bytes()};
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  peak_bytes_ = live_bytes_;
}

void Allocator::release_cached() {
  blocks_.clear();
  heap_.clear();
}

void Allocator::empty_cache() {
  const auto empty = [](Allocator& allocator) {
    const std::lock_guard lock(allocator.mutex_);
    allocator.release_cached();
  };
  if (!device_.is_cpu()) return empty(*this);
  const std::lock_guard lock(all().mutex);
  for (Allocator* allocator : all().members) empty(*allocator);
  malloc_trim(0);  // the small blocks have gone only as far as malloc
}

}  // namespace hem::detail

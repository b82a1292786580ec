#include "framework/src/allocator.hpp"

#include <algorithm>
#include <bit>

#include "framework/src/check.hpp"

namespace hem::detail {

Allocator::Allocator(Device device, Source source, int64_t cache_limit)
    : device_(device), source_(std::move(source)), cache_limit_(cache_limit) {}

Allocator::~Allocator() { shrink_cache_to(0); }

// Rounds up to one of eight sizes for each power of two, so that similar requests can reuse each other's blocks. That
// wastes at most an eighth of a block.
int64_t Allocator::block_size(int64_t bytes) const {
  if (cache_limit_ == 0) return bytes;
  const int64_t step =
      std::max<int64_t>(64, static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes))) / 8);
  return (bytes + step - 1) / step * step;
}

void* Allocator::allocate(int64_t bytes) {
  if (bytes == 0) return nullptr;
  const int64_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  void* block = nullptr;
  if (const auto bin = bins_.find(size); bin != bins_.end() && !bin->second.blocks.empty()) {
    block = bin->second.blocks.back();
    bin->second.blocks.pop_back();
    stats_.cached_bytes -= size;
  } else {
    // Sizes that keep changing must not pile up far beyond what the program has needed at once.
    constexpr int64_t allowance = int64_t{64} << 20;
    shrink_cache_to(stats_.peak_bytes + allowance);
    block = source_.acquire(size);
    if (block == nullptr) {
      shrink_cache_to(0);
      block = source_.acquire(size);
    }
    require(block != nullptr, "out of memory on ", device_, ": could not allocate ", bytes, " bytes with ",
            stats_.live_bytes, " in use; free some tensors or use a smaller batch");
  }
  stats_.live_bytes += size;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  return block;
}

void Allocator::deallocate(void* block, int64_t bytes) {
  if (block == nullptr) return;
  const int64_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  stats_.live_bytes -= size;
  if (size > cache_limit_) {
    source_.release(block);
    return;
  }
  shrink_cache_to(cache_limit_ - size);
  Bin& bin = bins_[size];
  bin.blocks.push_back(block);
  bin.last_used = ++clock_;
  stats_.cached_bytes += size;
}

// Releases the sizes that have gone unused the longest first.
void Allocator::shrink_cache_to(int64_t bytes) {
  while (stats_.cached_bytes > bytes) {
    const auto oldest = std::min_element(bins_.begin(), bins_.end(), [](const auto& a, const auto& b) {
      return a.second.last_used < b.second.last_used;
    });
    std::vector<void*>& blocks = oldest->second.blocks;
    for (; !blocks.empty() && stats_.cached_bytes > bytes; blocks.pop_back()) {
      source_.release(blocks.back());
      stats_.cached_bytes -= oldest->first;
    }
    if (blocks.empty()) bins_.erase(oldest);
  }
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
}

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  shrink_cache_to(0);
}

}  // namespace hem::detail

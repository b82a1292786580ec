#include "framework/src/block_cache.hpp"

#include <algorithm>
#include <bit>

namespace hem::detail {

BlockCache::BlockCache(Source source, int64_t limit, int64_t allowance)
    : source_(std::move(source)), limit_(limit), allowance_(allowance) {}

// Rounds up to one of eight sizes for each power of two, so that similar requests can reuse each other's blocks. That
// wastes at most an eighth of a block.
int64_t BlockCache::block_size(int64_t bytes) const {
  if (limit_ == 0) return bytes;
  const int64_t step =
      std::max<int64_t>(64, static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes))) / 8);
  return (bytes + step - 1) / step * step;
}

void* BlockCache::take(int64_t size) {
  void* block = nullptr;
  if (const auto bin = bins_.find(size); bin != bins_.end() && !bin->second.blocks.empty()) {
    block = bin->second.blocks.back();
    bin->second.blocks.pop_back();
    cached_bytes_ -= size;
  } else {
    shrink_to(peak_bytes_ + allowance_);
    block = source_.acquire(size);
    if (block == nullptr) return nullptr;
  }
  used_bytes_ += size;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return block;
}

void BlockCache::give_back(void* block, int64_t size) {
  used_bytes_ -= size;
  if (size > limit_) return source_.release(block);
  shrink_to(limit_ - size);
  Bin& bin = bins_[size];
  bin.blocks.push_back(block);
  bin.last_used = ++clock_;
  cached_bytes_ += size;
}

// Releases the sizes that have gone unused the longest first.
void BlockCache::shrink_to(int64_t bytes) {
  while (cached_bytes_ > bytes) {
    const auto oldest = std::min_element(bins_.begin(), bins_.end(), [](const auto& a, const auto& b) {
      return a.second.last_used < b.second.last_used;
    });
    std::vector<void*>& blocks = oldest->second.blocks;
    for (; !blocks.empty() && cached_bytes_ > bytes; blocks.pop_back()) {
      source_.release(blocks.back());
      cached_bytes_ -= oldest->first;
    }
    if (blocks.empty()) bins_.erase(oldest);
  }
}

}  // namespace hem::detail

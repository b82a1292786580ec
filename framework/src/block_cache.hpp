#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

namespace hem::detail {

// Keeps freed blocks whole, in a bin for each size. It suits memory that cannot be split or joined.
class BlockCache {
 public:
  // Where fresh blocks come from.
  struct Source {
    std::function<void*(std::int64_t bytes)> acquire;  // gives nullptr when memory is short
    std::function<void(void*)> release;
  };

  // It never keeps more than `limit` bytes. When it lacks a size, it keeps no more than have been in use at once, and
  // `allowance` on top. With a `limit` of 0, blocks have their exact size and go straight back.
  BlockCache(Source source, std::int64_t limit, std::int64_t allowance);
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { clear(); }

  // The size to ask `take` for.
  std::int64_t block_size(std::int64_t bytes) const;
  // Gives nullptr when memory is short.
  void* take(std::int64_t size);
  void give_back(void* block, std::int64_t size);

  std::int64_t cached_bytes() const { return cached_bytes_; }
  void clear() { shrink_to(0); }

 private:
  struct Bin {
    std::vector<void*> blocks;
    std::uint64_t last_used = 0;  // by `clock_`, which counts the blocks given back
  };

  void shrink_to(std::int64_t bytes);

  Source source_;
  std::int64_t limit_;
  std::int64_t allowance_;
  std::unordered_map<std::int64_t, Bin> bins_;
  std::uint64_t clock_ = 0;
  std::int64_t cached_bytes_ = 0;
  std::int64_t used_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
};

}  // namespace hem::detail

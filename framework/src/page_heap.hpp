#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

#include "framework/src/recycler.hpp"

namespace hem::detail {

// Large blocks of host memory, as runs of whole pages straight from the system.
//
// A freed run stays mapped and joins its free neighbours, and a request is cut from the smallest run that holds it
// (best fit). So the same pages serve any sizes, with no page faults. When no run is large enough, the heap grows
// into its reserve, which is mapped but untouched. If it would then hold more than one and a half times the most that
// has been in use, it unmaps free runs first.
class PageHeap {
 public:
  // It keeps at most `limit` free bytes.
  explicit PageHeap(std::int64_t limit) : limit_(limit) {}
  PageHeap(const PageHeap&) = delete;
  PageHeap& operator=(const PageHeap&) = delete;
  ~PageHeap() { clear(); }

  // The size to ask `take` for.
  static std::int64_t block_size(std::int64_t bytes);
  // Gives nullptr when memory is short.
  void* take(std::int64_t size);
  void give_back(void* block, std::int64_t size);

  std::int64_t cached_bytes() const { return free_bytes_; }
  // Unmaps all that is not in use.
  void clear();

 private:
  struct Run {
    std::int64_t size = 0;
    std::byte* start = nullptr;

    std::byte* end() const { return start + size; }
    auto operator<=>(const Run&) const = default;
  };

  void add_free(Run run);
  Run remove_free(Run run);
  Run remove_free_before(std::byte* address);
  Run grow(std::int64_t size);
  bool renew_reserve(std::int64_t size);
  void shrink_to(std::int64_t bytes);

  std::int64_t limit_;
  std::set<Run, std::less<>, Recycler<Run>> by_size_;
  std::map<std::byte*, std::int64_t, std::less<>, Recycler<std::pair<std::byte* const, std::int64_t>>>
      by_start_;  // the same free runs
  Run reserve_;
  std::int64_t free_bytes_ = 0;
  std::int64_t used_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
};

}  // namespace hem::detail

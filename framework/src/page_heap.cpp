#include "framework/src/page_heap.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace hem::detail {
namespace {

std::byte* map_pages(int64_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
}

}  // namespace

int64_t PageHeap::block_size(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) & -page;
}

void* PageHeap::take(int64_t size) {
  const auto fit = by_size_.lower_bound({.size = size});
  const Run run = fit != by_size_.end() ? remove_free(*fit) : grow(size);
  if (run.start == nullptr) return nullptr;
  add_free({.size = run.size - size, .start = run.start + size});
  used_bytes_ += size;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return run.start;
}

void PageHeap::give_back(void* block, int64_t size) {
  Run run = remove_free_before(static_cast<std::byte*>(block));
  run.size += size;
  if (const auto next = by_start_.find(run.end()); next != by_start_.end())
    run.size += remove_free({.size = next->second, .start = next->first}).size;
  add_free(run);
  used_bytes_ -= size;
  shrink_to(limit_);
}

void PageHeap::clear() {
  shrink_to(0);
  if (reserve_.size > 0) munmap(reserve_.start, reserve_.size);
  reserve_ = {};
  peak_bytes_ = used_bytes_;
}

void PageHeap::add_free(Run run) {
  if (run.size == 0) return;
  by_size_.insert(run);
  by_start_.emplace(run.start, run.size);
  free_bytes_ += run.size;
}

PageHeap::Run PageHeap::remove_free(Run run) {
  by_size_.erase(run);
  by_start_.erase(run.start);
  free_bytes_ -= run.size;
  return run;
}

// The free run that ends at this address, which may be an empty one.
PageHeap::Run PageHeap::remove_free_before(std::byte* address) {
  if (const auto next = by_start_.lower_bound(address); next != by_start_.begin()) {
    const auto [start, size] = *std::prev(next);
    if (start + size == address) return remove_free({.size = size, .start = start});
  }
  return {.start = address};
}

// Makes a run of this size from the start of the reserve, together with any free run just before it.
PageHeap::Run PageHeap::grow(int64_t size) {
  Run run = remove_free_before(reserve_.start);
  if (run.size + reserve_.size < size) {
    add_free(run);
    if (!renew_reserve(size)) return {};
    run = {.start = reserve_.start};
  }
  const int64_t fresh = size - run.size;
  reserve_ = {.size = reserve_.size - fresh, .start = reserve_.start + fresh};
  const int64_t used = used_bytes_ + size;
  shrink_to(std::max(peak_bytes_, used) * 3 / 2 - used);
  return {.size = size, .start = run.start};
}

// Runs can join only where their addresses meet, so reserves are large and grow with the heap. The part beyond `size`
// costs nothing but address space, and is left out where that is short.
bool PageHeap::renew_reserve(int64_t size) {
  constexpr int64_t huge_page = int64_t{2} << 20;
  constexpr int64_t least_room = int64_t{64} << 20;
  if (reserve_.size > 0) munmap(reserve_.start, reserve_.size);
  reserve_ = {};
  const int64_t room = std::min(std::max(least_room, used_bytes_ + size), limit_);
  for (const int64_t wanted : {(size + room + huge_page - 1) & -huge_page, size}) {
    if (std::byte* start = map_pages(wanted)) {
      // A huge page becomes resident all at once, which is too much for a small heap.
      if (limit_ >= least_room) madvise(start, wanted, MADV_HUGEPAGE);
      reserve_ = {.size = wanted, .start = start};
      return true;
    }
  }
  return false;
}

// The smallest runs go first, since they serve the fewest requests.
void PageHeap::shrink_to(int64_t bytes) {
  while (free_bytes_ > bytes) {
    const int64_t excess = block_size(free_bytes_ - bytes);
    const Run run = remove_free(*by_size_.begin());
    const int64_t cut = std::min(run.size, excess);
    munmap(run.start, cut);
    add_free({.size = run.size - cut, .start = run.start + cut});
  }
}

}  // namespace hem::detail

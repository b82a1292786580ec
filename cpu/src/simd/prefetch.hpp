#pragma once

#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

[[gnu::noinline]] inline void prefetch_due_bytes(Prefetcher& prefetcher) {
  // More at once would fill the queue of misses, and hold up the kernel's own loads.
  constexpr double most_bytes = 64 * cache_line;
  auto bytes = static_cast<int64_t>(lesser(prefetcher.due_bytes, most_bytes));
  prefetcher.due_bytes = 0;
  while (bytes > 0 && prefetcher.count > 0) {
    Prefetcher::Region& region = prefetcher.regions[prefetcher.count - 1];
    int64_t at = prefetcher.done;
    for (const int64_t end = lesser(at + bytes, region.row_bytes); at < end; at += cache_line)
      __builtin_prefetch(region.start + at, /*rw=*/0, /*locality=*/2);
    bytes -= at - prefetcher.done;
    prefetcher.done = at;
    if (at < region.row_bytes) return;
    prefetcher.done = 0;
    region.start += region.stride;
    if (--region.rows == 0) --prefetcher.count;
  }
}

// Fetches the share of some work. Short pieces of work wait for each other, to share the cost of a call.
[[gnu::always_inline]] inline void prefetch_for(Prefetcher* prefetcher, int64_t work) {
  constexpr double least_bytes = 12 * cache_line;
  if (prefetcher == nullptr || prefetcher->count == 0) return;
  prefetcher->due_bytes += prefetcher->bytes_per_work * static_cast<double>(work);
  if (prefetcher->due_bytes >= least_bytes) prefetch_due_bytes(*prefetcher);
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

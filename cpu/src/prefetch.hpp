#pragma once

#include <initializer_list>

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// `rows` rows of `columns` elements, `stride` apart.
template <class T>
Prefetcher::Region region_of(const T* start, int64_t rows, int64_t columns, int64_t stride) {
  constexpr int64_t size = sizeof(T);
  if (columns == stride) return {reinterpret_cast<const char*>(start), rows * columns * size, 1, 0};
  return {reinterpret_cast<const char*>(start), columns * size, rows, stride * size};
}

// Spreads the regions, in their order, over that much work. Any may be empty.
inline Prefetcher prefetching(std::initializer_list<Prefetcher::Region> regions, int64_t work) {
  Prefetcher prefetcher{};
  int64_t bytes = 0;
  for (const auto* region = regions.end(); region-- != regions.begin();) {
    if (region->rows <= 0 || region->row_bytes <= 0) continue;
    prefetcher.regions[prefetcher.count++] = *region;
    bytes += region->rows * round_up(region->row_bytes, 64);
  }
  prefetcher.bytes_per_work = static_cast<double>(bytes) / static_cast<double>(work + 1);
  return prefetcher;
}

}  // namespace hem::detail::cpu

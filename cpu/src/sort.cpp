// Sorting of rows, each by one thread. A few of many are kept in a heap, long rows get a radix sort, and the rest is
// the standard library's.

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/src/cpu_backend.hpp"
#include "framework/src/kernels/sorting.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

struct Entry {
  bool operator<(const Entry& other) const {
    return (__uint128_t{key} << 64 | place) < (__uint128_t{other.key} << 64 | other.place);
  }

  std::uint64_t key;
  std::uint64_t place;
};

// A stable pass for each byte in which the keys differ. It returns whichever of the two buffers has the result.
const Entry* radix_sort(Entry* entries, Entry* spare, int64_t count) {
  std::uint64_t differing = 0;
  for (int64_t i = 0; i < count; ++i) differing |= entries[i].key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    const auto digit = [shift](std::uint64_t key) { return key >> shift & 0xFF; };
    if (digit(differing) == 0) continue;
    int64_t next[256] = {};
    for (int64_t i = 0; i < count; ++i) ++next[digit(entries[i].key)];
    std::exclusive_scan(next, next + 256, next, int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[next[digit(entries[i].key)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// Returns the first `kept` entries in order.
const Entry* sort_row(Entry* entries, Entry* spare, int64_t count, int64_t kept) {
  if (kept <= count / 32) {
    std::partial_sort(entries, entries + kept, entries + count);
  } else if (count >= 64) {
    return radix_sort(entries, spare, count);
  } else {
    std::sort(entries, entries + count);
  }
  return entries;
}

}  // namespace

void CpuBackend::argsort(const Array& out, const Array& in, bool descending) {
  constexpr int64_t element_cost = 16;
  const int64_t length = in.shape[1];
  const int64_t kept = out.shape[1];
  int64_t* const places = out.data<int64_t>();
  with_compute_type(in.dtype, [&]<class T>(T) {
    const T* values = in.data<T>();
    parallel_for(in.shape[0], length * element_cost, [&](int64_t first, int64_t last) {
      const Scratch<Entry> buffers(2 * length);
      Entry* entries = buffers.data();
      for (int64_t row = first; row < last; ++row) {
        const std::span line(values + row * length, length);
        for (std::size_t i = 0; i < line.size(); ++i) entries[i] = {sort_key(line[i], descending), i};
        const Entry* sorted = sort_row(entries, entries + length, length, kept);
        std::transform(sorted, sorted + kept, places + row * kept,
                       [](Entry entry) { return static_cast<int64_t>(entry.place); });
      }
    });
  });
}

}  // namespace hem::detail::cpu

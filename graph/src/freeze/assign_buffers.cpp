#include <algorithm>
#include <map>

#include "graph/src/freeze/executor.hpp"

namespace hem::detail::graph {

// Each array takes the lowest gap that is wide enough. So the low addresses are used again and again, and stay in the
// cache.
std::vector<int64_t> assign_buffers(const std::vector<Lifetime>& lifetimes) {
  constexpr int64_t alignment = 256;
  struct Taken {
    int64_t end_offset;
    std::size_t end_time;
  };
  std::map<int64_t, Taken> taken;
  std::vector<int64_t> offsets;
  int64_t size = 0;
  for (const Lifetime& lifetime : lifetimes) {
    std::erase_if(taken, [&](const auto& entry) { return entry.second.end_time <= offsets.size(); });
    require(lifetime.bytes <= max_extent - size, "the model needs more memory than there can be");
    const int64_t bytes = round_up(std::max<int64_t>(lifetime.bytes, 1), alignment);
    int64_t offset = 0;
    for (auto next = taken.begin(); next != taken.end() && next->first < offset + bytes; ++next)
      offset = next->second.end_offset;
    taken[offset] = {offset + bytes, lifetime.end};
    offsets.push_back(offset);
    size = std::max(size, offset + bytes);
  }
  offsets.push_back(size);
  return offsets;
}

}  // namespace hem::detail::graph

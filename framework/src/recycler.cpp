#include "framework/src/recycler.hpp"

#include <utility>

#include "framework/src/allocator.hpp"

namespace hem::detail {
namespace {

constexpr std::size_t granule = 32;
constexpr std::size_t size_classes = unless_sanitized(16);
constexpr std::size_t most_bytes = 1 << 20;

struct FreeBlock {
  FreeBlock* next;
};

// It has no destructor, so that a tensor can still be freed after the cleanup below, as a static one is.
struct FreeLists {
  FreeBlock* first[size_classes + 1];
  std::size_t spare_bytes;  // how much more the lists may hold
  bool has_cleanup;
};
constinit thread_local FreeLists lists{};

struct ThreadExitCleanup {
  ~ThreadExitCleanup() {
    for (FreeBlock*& first : lists.first) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
    lists.spare_bytes = 0;
  }
};

}  // namespace

void* take_recycled(std::size_t bytes) {
  const std::size_t size_class = (bytes + granule - 1) / granule;
  if (size_class > size_classes) return ::operator new(bytes);
  if (FreeBlock*& first = lists.first[size_class]; first != nullptr) {
    lists.spare_bytes += size_class * granule;
    return std::exchange(first, first->next);
  }
  if (!std::exchange(lists.has_cleanup, true)) {
    static thread_local const ThreadExitCleanup cleanup;
    lists.spare_bytes = most_bytes;
  }
  return ::operator new(size_class * granule);
}

void recycle(void* block, std::size_t bytes) noexcept {
  const std::size_t size_class = (bytes + granule - 1) / granule;
  if (size_class == 0 || size_class > size_classes || size_class * granule > lists.spare_bytes)
    return ::operator delete(block);
  lists.spare_bytes -= size_class * granule;
  lists.first[size_class] = new (block) FreeBlock{lists.first[size_class]};
}

}  // namespace hem::detail

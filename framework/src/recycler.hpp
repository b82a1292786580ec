#pragma once

#include <cstddef>
#include <memory>

namespace hem::detail {

// Every op makes a few small objects: a handle, a Storage and a tape node. They come from free lists that each thread
// keeps, by size. malloc is slower here, because a tape frees them by the hundred, which is more than its caches hold.
void* take_recycled(std::size_t bytes);
void recycle(void* block, std::size_t bytes) noexcept;

// The same as a standard allocator.
template <class T>
struct Recycler {
  using value_type = T;

  Recycler() = default;
  template <class Other>
  Recycler(const Recycler<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may well be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(take_recycled(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { recycle(static_cast<void*>(block), count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const Recycler&) const = default;
};

template <class T, class... Arguments>
std::shared_ptr<T> make_recycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(Recycler<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace hem::detail

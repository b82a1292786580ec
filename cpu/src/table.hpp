#pragma once

#include <vector>

#include "cpu/src/cpu_backend.hpp"

namespace hem::detail::cpu {

// Gives a container working memory, so that a shortage throws hem::Error. New numbers are left uninitialised.
template <class T>
struct TableAllocator {
  using value_type = T;

  TableAllocator() = default;
  template <class Other>
  TableAllocator(const TableAllocator<Other>&) {}

  T* allocate(std::size_t count) { return static_cast<T*>(scratch_allocator(bytes(count)).allocate(bytes(count))); }
  void deallocate(T* data, std::size_t count) {
    scratch_allocator(bytes(count)).deallocate(static_cast<void*>(data), bytes(count));
  }
  void construct(T* place) { new (static_cast<void*>(place)) T; }
  bool operator==(const TableAllocator&) const = default;

 private:
  // Rounded up, so that the many small tables share blocks of one size.
  static int64_t bytes(std::size_t count) { return round_up(static_cast<int64_t>(count * sizeof(T)), 1024); }
};

// A list whose length depends on an array's shape. It must end on the thread that filled it.
template <class T>
using Table = std::vector<T, TableAllocator<T>>;

}  // namespace hem::detail::cpu

#pragma once

#include <algorithm>

#include "framework/src/array.hpp"
#include "framework/src/kernels/offset_calculator.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// Room for a few elements of any dtype, small enough for several to stay in the first-level cache.
struct ElementBuffer {
  static constexpr int64_t capacity = 512;
  alignas(64) std::byte bytes[capacity * 8];

  template <class T>
  T* as() {
    return reinterpret_cast<T*>(bytes);
  }
};

// Shows an array of any strides and dtype as a flat sequence, with its axes in `order`, so that kernels need only
// handle contiguous elements.
class FlatView {
 public:
  FlatView() = default;
  FlatView(const Array& array, const Shape& order) : walk_(array, order), data_(array.data()), dtype_(array.dtype) {}

  // The elements themselves from `begin` on, if they are dense and of that dtype; otherwise nullptr.
  std::byte* direct(int64_t begin, DType as) const {
    return as == dtype_ && walk_.is_dense() ? data_ + begin * element_size(dtype_) : nullptr;
  }

  // These two convert to and from a compute type, at most an ElementBuffer's capacity at a time. `read` returns the
  // array's own memory where it can, and otherwise `buffer`.
  const std::byte* read(int64_t begin, int64_t count, DType as, ElementBuffer& buffer) const;
  void write(int64_t begin, int64_t count, DType from, const std::byte* values) const;

  // These two take any number of elements, in the array's own dtype.
  void gather(int64_t begin, int64_t count, std::byte* values) const;
  void scatter(int64_t begin, int64_t count, const std::byte* values) const;

 private:
  OffsetCalculator walk_;
  std::byte* data_ = nullptr;
  DType dtype_ = DType::Float32;
};

// Calls `body(begin, end)` in parallel, on ranges of elements that start at multiples of an ElementBuffer's capacity.
template <class Body>
void parallel_for_elements(int64_t count, int64_t element_cost, const Body& body) {
  parallel_for(ceil_div(count, ElementBuffer::capacity), ElementBuffer::capacity * element_cost,
               [&](int64_t first, int64_t last) {
                 body(first * ElementBuffer::capacity, std::min(last * ElementBuffer::capacity, count));
               });
}

}  // namespace hem::detail::cpu

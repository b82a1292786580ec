#include "cpu/src/flat_view.hpp"

#include <array>
#include <cstring>

#include "framework/src/kernels/convert.hpp"

namespace hem::detail::cpu {
namespace {

// Calls `visit(done, offset, length)` for each stretch along the fastest axis.
template <class Visit>
void for_each_run(const OffsetCalculator& walk, int64_t begin, int64_t count, const Visit& visit) {
  int64_t place[max_rank];
  int64_t offset = 0;
  for (int axis = 0; axis < walk.rank; ++axis) {
    place[axis] = begin == 0 ? 0 : unravel(begin, walk.sizes[axis]);
    offset += place[axis] * walk.strides[axis];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t length = lesser(count - done, walk.sizes[0] - place[0]);
    visit(done, offset, length);
    done += length;
    offset -= place[0] * walk.strides[0];
    place[0] = 0;
    for (int axis = 1; axis < walk.rank; ++axis) {
      offset += walk.strides[axis];
      if (++place[axis] < walk.sizes[axis]) break;
      offset -= walk.sizes[axis] * walk.strides[axis];
      place[axis] = 0;
    }
  }
}

template <class Bits>
void copy_strided(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t count) {
  constexpr int64_t size = sizeof(Bits);
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * size);
  } else if (to_stride == 1 && from_stride == 0) {
    const auto value = *reinterpret_cast<const std::array<std::byte, size>*>(from);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * size, &value, size);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
  }
}

template <class To, class From>
void convert_run(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<To*>(to)[i] = convert<To>(reinterpret_cast<const From*>(from)[i]);
}

}  // namespace

void FlatView::gather(int64_t begin, int64_t count, std::byte* values) const {
  with_bits_type(dtype_, [&]<class Bits>(Bits) {
    for_each_run(walk_, begin, count, [&](int64_t done, int64_t offset, int64_t length) {
      copy_strided<Bits>(values + done * sizeof(Bits), 1, data_ + offset * sizeof(Bits), walk_.strides[0], length);
    });
  });
}

void FlatView::scatter(int64_t begin, int64_t count, const std::byte* values) const {
  with_bits_type(dtype_, [&]<class Bits>(Bits) {
    for_each_run(walk_, begin, count, [&](int64_t done, int64_t offset, int64_t length) {
      copy_strided<Bits>(data_ + offset * sizeof(Bits), walk_.strides[0], values + done * sizeof(Bits), 1, length);
    });
  });
}

const std::byte* FlatView::read(int64_t begin, int64_t count, DType as, ElementBuffer& buffer) const {
  const std::byte* stored = direct(begin, dtype_);
  if (as == dtype_) {
    if (stored == nullptr) gather(begin, count, buffer.bytes);
    return stored != nullptr ? stored : buffer.bytes;
  }
  ElementBuffer gathered;
  if (stored == nullptr) {
    gather(begin, count, gathered.bytes);
    stored = gathered.bytes;
  }
  with_compute_type(as, [&]<class To>(To) {
    with_stored_type(dtype_, [&]<class From>(From) { convert_run<To, From>(buffer.bytes, stored, count); });
  });
  return buffer.bytes;
}

void FlatView::write(int64_t begin, int64_t count, DType from, const std::byte* values) const {
  if (from == dtype_) return scatter(begin, count, values);
  ElementBuffer converted;
  std::byte* in_place = direct(begin, dtype_);
  with_compute_type(from, [&]<class From>(From) {
    with_stored_type(
        dtype_, [&]<class To>(To) { convert_run<To, From>(in_place ? in_place : converted.bytes, values, count); });
  });
  if (in_place == nullptr) scatter(begin, count, converted.bytes);
}

}  // namespace hem::detail::cpu

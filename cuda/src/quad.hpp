#pragma once

// A quad is up to four neighbouring elements that one thread handles. Where they are adjacent and aligned, one
// instruction moves them all. So one kernel serves every size and alignment, and gives the same bits for each.

#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {

template <class T>
using Quad = Vec<T, vec_width>;

HEM_PORTABLE constexpr int64_t quads_in(int64_t elements) { return ceil_div(elements, vec_width); }
// How many of a row's elements are in the quad that starts at `first`.
HEM_PORTABLE constexpr int quad_count(int64_t first, int64_t elements) {
  return static_cast<int>(lesser<int64_t>(elements - first, vec_width));
}

template <class T>
HEM_PORTABLE bool moves_at_once(const T* first, int count, int64_t stride) {
  return count == vec_width && stride == 1 && reinterpret_cast<std::uintptr_t>(first) % alignof(Quad<T>) == 0;
}

// The lanes from `count` on are zero.
template <class T>
HEM_PORTABLE Quad<T> load_quad(const T* first, int count, int64_t stride = 1) {
  if (moves_at_once(first, count, stride)) return *reinterpret_cast<const Quad<T>*>(first);
  return Quad<T>::from_lanes([&](int lane) { return lane < count ? first[lane * stride] : T{}; });
}

template <class T>
HEM_PORTABLE void store_quad(T* first, Quad<T> values, int count, int64_t stride = 1) {
  if (moves_at_once(first, count, stride)) {
    *reinterpret_cast<Quad<T>*>(first) = values;
    return;
  }
  HEM_UNROLL
  for (int lane = 0; lane < vec_width; ++lane) {
    if (lane < count) first[lane * stride] = values[lane];
  }
}

}  // namespace hem::detail::cuda

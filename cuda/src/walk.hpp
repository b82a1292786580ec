#pragma once

#include <algorithm>
#include <array>
#include <hem/shape.hpp>

#include "cuda/src/quad.hpp"

namespace hem::detail::cuda {

// Goes through several arrays of one shape together. Axes that one stride can describe in every array are joined, and
// the fastest comes first. A kernel's arguments hold room for `MaxRank` of them.
template <int Arrays, int MaxRank = max_rank>
struct Walk {
  struct Axis {
    int64_t size;
    int64_t strides[Arrays];
  };

  // Where a thread's elements are: `count` of them, from these offsets along the fastest axis.
  struct Stop {
    int64_t offsets[Arrays];
    int count;
  };

  // `order` lists the axes, outermost first. An array without strides stays in one place.
  Walk(const Shape& shape, const Shape& order, const std::array<const Shape*, Arrays>& strides) {
    for (int64_t place = order.rank() - 1; place >= 0; --place) {
      Axis next{.size = shape[order[place]], .strides = {}};
      for (int array = 0; array < Arrays; ++array)
        next.strides[array] = strides[array] != nullptr ? (*strides[array])[order[place]] : 0;
      if (next.size != 1) append(next);
    }
    if (rank == 0) append({.size = 1, .strides = {}});
  }

  // The same walk in less room.
  template <int OtherRank>
  explicit Walk(const Walk<Arrays, OtherRank>& other) : rank(other.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      axes[axis].size = other.axes[axis].size;
      std::ranges::copy(other.axes[axis].strides, axes[axis].strides);
    }
  }

  // The threads that it takes, if each has `width` elements of the fastest axis.
  int64_t stops(int width) const {
    int64_t count = ceil_div(axes[0].size, width);
    for (int axis = 1; axis < rank; ++axis) count *= axes[axis].size;
    return count;
  }

  template <int Width>
  HEM_PORTABLE Stop stop(int64_t index) const {
    const int64_t first = (rank == 1 ? index : unravel(index, ceil_div(axes[0].size, Width))) * Width;
    Stop stop{.offsets = {}, .count = static_cast<int>(lesser<int64_t>(axes[0].size - first, Width))};
    advance(stop, 0, first);
    for (int axis = 1; axis < lesser(rank, MaxRank); ++axis)
      advance(stop, axis, axis + 1 == lesser(rank, MaxRank) ? index : unravel(index, axes[axis].size));
    return stop;
  }

  HEM_PORTABLE int64_t stride(int array) const { return axes[0].strides[array]; }

  int rank = 0;
  Axis axes[MaxRank] = {};

 private:
  void append(const Axis& next) {
    bool continues = rank > 0;
    for (int array = 0; continues && array < Arrays; ++array)
      continues = next.strides[array] == axes[rank - 1].size * axes[rank - 1].strides[array];
    if (continues) {
      axes[rank - 1].size *= next.size;
    } else {
      axes[rank++] = next;
    }
  }

  HEM_PORTABLE void advance(Stop& stop, int axis, int64_t steps) const {
    HEM_UNROLL
    for (int array = 0; array < Arrays; ++array) stop.offsets[array] += steps * axes[axis].strides[array];
  }
};

// Calls `body` with the walk in little room if it has one or two axes, as for dense arrays or a bias. The arguments of
// a launch are copied several times on their way to the GPU.
template <int Arrays, class Body>
void with_small_walk(const Walk<Arrays>& walk, const Body& body) {
  constexpr int small_rank = 2;
  if (walk.rank <= small_rank) return body(Walk<Arrays, small_rank>(walk));
  body(walk);
}

}  // namespace hem::detail::cuda

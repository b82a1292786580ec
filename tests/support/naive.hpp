#pragma once

// Plain loops in double, and the layouts in which a kernel must agree with them.

#include "tests/support/support.hpp"

namespace test {

using Doubles = std::vector<double>;

// The same values in row-major order, channels-last, with the axes reversed, and with gaps.
inline std::vector<hem::Tensor> in_layouts(const hem::Tensor& x) {
  hem::Shape reversed;
  for (int64_t axis = x.dim() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return {x, channels_last(x), x.permute(reversed).contiguous().permute(reversed), scattered(x)};
}

// For each element of `shape` in row-major order, its place in a row-major array of `part`, which broadcasts to it.
inline std::vector<int64_t> places_in(const hem::Shape& part, const hem::Shape& shape) {
  std::vector<int64_t> places{0};
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    std::vector<int64_t> longer;
    longer.reserve(places.size() * shape[axis]);
    for (const int64_t place : places) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(place * part[axis] + i % part[axis]);
    }
    places = std::move(longer);
  }
  return places;
}

// The row-major places of the elements that each result of a reduction to `part` takes, in order.
inline std::vector<std::vector<int64_t>> groups_of(const hem::Shape& part, const hem::Shape& shape) {
  std::vector<std::vector<int64_t>> groups(part.numel());
  int64_t at = 0;
  for (const int64_t place : places_in(part, shape)) groups[place].push_back(at++);
  return groups;
}

inline hem::Shape with_ones(hem::Shape shape, const std::vector<int64_t>& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

}  // namespace test

#pragma once

#include "framework/src/array.hpp"

namespace hem::detail::cuda {

// Puts the axes of any reduction in an order that makes the input (outer, length, inner), reduced over the middle.
// `length` joins all reduced axes. `inner` joins the kept axes that follow the last reduced one in memory, and `outer`
// the other kept ones. Within each of the three, the axes stay in memory order.
struct ReducePlan {
  ReducePlan(const Array& out, const Array& in) {
    const Shape layout = in.layout();
    const auto is_reduced = [&](int64_t axis) { return out.shape[axis] != in.shape[axis]; };
    int64_t inner_start = layout.rank();
    while (inner_start > 0 && !is_reduced(layout[inner_start - 1])) --inner_start;

    for (int64_t place = 0; place < inner_start; ++place) {
      if (!is_reduced(layout[place])) append(layout[place], in, axes.outer);
    }
    for (const int64_t axis : layout) {
      if (is_reduced(axis)) append(axis, in, axes.length);
    }
    for (int64_t place = inner_start; place < layout.rank(); ++place) append(layout[place], in, axes.inner);

    positions.shape = positions.strides = in.shape;
    int64_t stride = 1;
    for (int64_t axis = in.rank(); axis-- > 0; stride *= positions.shape[axis]) {
      if (!is_reduced(axis)) positions.shape[axis] = 1;
      positions.strides[axis] = stride;
    }
  }

  Shape order;  // of the axes, for walking the input, the output and the positions
  AxisSplit axes;
  Array positions;  // has no storage. Its offsets count through the reduced axes in row-major order, as argmax does

 private:
  void append(int64_t axis, const Array& in, int64_t& extent) {
    order.push_back(axis);
    extent *= in.shape[axis];
  }
};

}  // namespace hem::detail::cuda

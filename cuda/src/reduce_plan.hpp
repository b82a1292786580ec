#pragma once

#include "framework/src/array.hpp"
#include "framework/src/kernels/reduction.hpp"

namespace hem::detail::cuda {

// Puts the axes of any reduction in an order that makes the input (outer, length, inner), reduced over the middle.
// `length` joins all reduced axes. `inner` joins the kept axes that follow the last reduced one in memory, and `outer`
// the other kept ones. Within each of the three, the axes stay in memory order.
struct ReducePlan {
  ReducePlan(ReduceTraits traits, const Array& out, const Array& in) {
    const Shape layout = in.layout();
    const auto is_reduced = [&](int64_t axis) { return out.shape[axis] != in.shape[axis]; };
    int64_t inner_start = layout.rank();
    while (inner_start > 0 && !is_reduced(layout[inner_start - 1])) --inner_start;

    for (int64_t place = 0; place < inner_start; ++place) {
      if (!is_reduced(layout[place])) append(layout[place], in, outer);
    }
    // argmax counts positions in row-major order, so its reduced axes must come in that order.
    for (const int64_t axis : traits.gives_index ? row_major(in.rank()) : layout) {
      if (is_reduced(axis)) append(axis, in, length);
    }
    for (int64_t place = inner_start; place < layout.rank(); ++place) append(layout[place], in, inner);
  }

  Shape order;  // of the axes, for walking both the input and the output
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

 private:
  void append(int64_t axis, const Array& in, int64_t& extent) {
    order.push_back(axis);
    extent *= in.shape[axis];
  }
};

}  // namespace hem::detail::cuda

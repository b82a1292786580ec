#pragma once

#include "cpu/src/simd/softmax_kernels.hpp"
#include "cpu/src/tiled_array.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// The arrays of an op on the lines along one axis. Each but `in` may be left out. `per_line` has size 1 on that axis.
struct LineArrays {
  const Array* out = nullptr;
  const Array* in;
  const Array* grad = nullptr;
  const Array* per_line = nullptr;
};

// Where the values of a tile's lines are in an array like `per_line`.
struct PerLine {
  int64_t operator[](int64_t line) const { return first + line * stride; }

  int64_t first;
  int64_t stride;
};

// Shares out tiles of whole lines among the threads. The arrays hold T, and have any strides.
template <class T>
void for_each_line_tile(const LineArrays& arrays, int64_t axis, FunctionRef<const LineTile<T>&, PerLine> body);

}  // namespace hem::detail::cpu

#pragma once

#include <hem/shape.hpp>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

struct Array;

// Turns a flat index into an array's offset in memory. The index counts through the axes in `order`, outermost first.
struct OffsetCalculator {
  OffsetCalculator() = default;
  OffsetCalculator(const Array& array, const Shape& order);

  HEM_PORTABLE int64_t offset(int64_t index) const {
    int64_t result = 0;
    for (int axis = 0; axis < rank - 1; ++axis) result += unravel(index, sizes[axis]) * strides[axis];
    return result + index * strides[rank - 1];
  }

  bool is_dense() const { return rank == 1 && strides[0] == 1; }

  // Fastest axis first, and neighbours that one stride can describe are joined. Entries from `rank` on are unset.
  int rank = 0;
  int64_t sizes[max_rank];
  int64_t strides[max_rank];
};

}  // namespace hem::detail

#pragma once

#include <hem/shape.hpp>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

struct Array;

// Finds an array's n-th element when its axes are run through in a given order.
struct OffsetCalculator {
  OffsetCalculator() = default;
  OffsetCalculator(const Array& array, const Shape& order);

  HEM_PORTABLE int64_t offset(int64_t index) const {
    int64_t result = 0;
    for (int axis = 0; axis < rank - 1; ++axis) result += unravel(index, sizes[axis]) * strides[axis];
    return result + index * strides[rank - 1];
  }

  bool is_dense() const { return rank == 1 && strides[0] == 1; }

  // Fastest axis first, with axes that step evenly merged. Entries from `rank` on are unset.
  int rank = 0;
  int64_t sizes[max_rank];
  int64_t strides[max_rank];
};

}  // namespace hem::detail

#include "framework/src/kernels/offset_calculator.hpp"

#include "framework/src/array.hpp"

namespace hem::detail {

OffsetCalculator::OffsetCalculator(const Array& array, const Shape& order) {
  for (int64_t place = order.rank() - 1; place >= 0; --place) {
    const int64_t size = array.shape[order[place]];
    const int64_t stride = array.strides[order[place]];
    if (size == 1) continue;
    if (rank > 0 && stride == sizes[rank - 1] * strides[rank - 1]) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank] = size;
      strides[rank++] = stride;
    }
  }
  if (rank == 0) {
    sizes[0] = 1;
    strides[rank++] = 1;
  }
}

}  // namespace hem::detail

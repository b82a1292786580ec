#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/kernels/optimizer.hpp"

namespace hem::detail::cpu {

// An operand of an elementwise op. Each of its rows is contiguous, or with `broadcasts` one value for all columns.
template <class T>
struct MapInput {
  const T* data = nullptr;
  int64_t row_stride = 0;
  bool broadcasts = false;
};

template <class T>
struct MapTile {
  T* out;
  int64_t out_stride = 0;
  MapInput<T> inputs[max_operands] = {};
  int64_t rows = 1;
  int64_t columns;
};

// A matrix of elements of any dtype. The strides count elements, and may be 0 or negative.
struct StridedMatrix {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};

template <class T>
struct RealElementwiseKernels {
  void (*map)(MapOp op, const MapTile<T>& tile);
  void (*update)(T* parameter, const T* grad, T* first, T* second, int64_t count, const UpdateFactors<T>& factors);
};

struct ElementwiseKernels {
  ForReals<RealElementwiseKernels> real;
  // `convert` for contiguous elements.
  void (*to_floats)(float* out, const void* in, DType dtype, int64_t count);
  void (*from_floats)(void* out, DType dtype, const float* in, int64_t count);
  // Copy elements of one byte and of four into contiguous rows, if that reverses the rows or transposes a matrix with a
  // side of 2 to 4. They return false, with nothing written, for any other copy.
  bool (*shuffle_bytes)(const StridedMatrix& to, const StridedMatrix& from, int64_t rows, int64_t columns);
  bool (*shuffle_words)(const StridedMatrix& to, const StridedMatrix& from, int64_t rows, int64_t columns);
};

template <class T>
const RealElementwiseKernels<T>& elementwise_kernels() {
  return kernel_set().elementwise.real.of<T>();
}

}  // namespace hem::detail::cpu

#pragma once

#include "cpu/src/simd/elementwise_kernels.hpp"

namespace hem::detail::cpu {

// Copies a (rows, columns) matrix, bit for bit. The two must not overlap.
void copy_matrix(StridedMatrix to, StridedMatrix from, int64_t rows, int64_t columns, DType dtype);

// Converts contiguous elements. One of the two dtypes must be a result of `compute_type`.
void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count);

}  // namespace hem::detail::cpu

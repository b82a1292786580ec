// A batched matrix product, (B, M, K) times (B, K, N), as one strided-batched GEMM. The GEMM is column-major, and a
// row-major matrix read as column-major is its transpose. So it is asked for the transposed product, out^T = b^T a^T,
// which leaves `out` row-major without moving any data.

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

// Describes the transposes of a (B, rows, columns) array to the GEMM. That needs contiguous rows or contiguous columns
// which do not overlap. Otherwise `array` is replaced by a row-major copy, which the caller thereby keeps alive.
MatrixBatch transpose_of(Array& array) {
  const int64_t rows = array.shape[1];
  const int64_t columns = array.shape[2];
  const Shape& strides = array.strides;
  if ((columns == 1 || strides[2] == 1) && (rows == 1 || strides[1] >= columns))
    return {.data = array.data(), .leading_dim = rows == 1 ? columns : strides[1], .batch_stride = strides[0]};
  if ((rows == 1 || strides[1] == 1) && (columns == 1 || strides[2] >= rows))
    return {.data = array.data(),
            .leading_dim = columns == 1 ? rows : strides[2],
            .batch_stride = strides[0],
            .transposed = true};
  array = copy_of(array, row_major(3));
  return transpose_of(array);
}

}  // namespace

void CudaBackend::matmul(const Array& out, const Array& a, const Array& b) {
  Array left = a;
  Array right = b;
  Array result = out;
  gpu_.gemm({.config = {.dtype = out.dtype, .batches = out.shape[0], .tf32 = hem::cuda::settings().tf32_matmul},
             .m = b.shape[2],
             .n = a.shape[1],
             .k = a.shape[2],
             .a = transpose_of(right),
             .b = transpose_of(left),
             .c = transpose_of(result)});
}

}  // namespace hem::detail::cuda

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

// A row-major matrix is its own transpose in column-major. Other strides need a copy, which replaces `array`.
MatrixBatch transpose_of(Array& array) {
  const int64_t rows = array.shape[1];
  const int64_t columns = array.shape[2];
  const Shape& strides = array.strides;
  if ((columns == 1 || strides[2] == 1) && (rows == 1 || strides[1] >= columns))
    return {array.data(), rows == 1 ? columns : strides[1], strides[0], false};
  if ((rows == 1 || strides[1] == 1) && (columns == 1 || strides[2] >= rows))
    return {array.data(), columns == 1 ? rows : strides[2], strides[0], true};
  array = copy_of(array, row_major(3));
  return transpose_of(array);
}

}  // namespace

// The transpose of the result is the transpose of b times that of a.
void CudaBackend::matmul(const Array& out, const Array& a, const Array& b) {
  Array left = a;
  Array right = b;
  Array result = out;
  const GemmConfig config{out.dtype, out.shape[0], hem::cuda::settings().tf32_matmul};
  gpu_.gemm(
      {config, b.shape[2], a.shape[1], a.shape[2], transpose_of(right), transpose_of(left), transpose_of(result)});
}

}  // namespace hem::detail::cuda

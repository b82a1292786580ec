#include "cpu/src/line_walk.hpp"

namespace hem::detail::cpu {

void CpuBackend::softmax(const Array& out, const Array& in, int64_t axis, bool log) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const RealSoftmaxKernels<T>& simd = softmax_kernels<T>();
    for_each_line_tile<T>({.out = &out, .in = &in}, axis, [&](const LineTile<T>& tile, PerLine) {
      return log ? simd.log_softmax(tile) : simd.softmax(tile, /*spread=*/0, /*factors=*/nullptr);
    });
  });
}

void CpuBackend::softmax_backward(const Array& out, const Array& grad, const Array& result, int64_t axis, bool log) {
  with_real_type(result.dtype, [&]<class T>(T) {
    const RealSoftmaxKernels<T>& simd = softmax_kernels<T>();
    for_each_line_tile<T>({.out = &out, .in = &result, .grad = &grad}, axis, [&](const LineTile<T>& tile, PerLine) {
      return log ? simd.log_softmax_backward(tile) : simd.softmax_backward(tile);
    });
  });
}

}  // namespace hem::detail::cpu

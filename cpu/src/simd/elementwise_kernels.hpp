#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/kernels/optimizer.hpp"

namespace hem::detail::cpu {

template <class T>
struct RealElementwiseKernels {
  void (*map)(MapOp op, T* out, const T* const* inputs, int64_t count);
  void (*update)(T* parameter, const T* grad, T* first, T* second, int64_t count, const UpdateFactors<T>& factors);
};

struct ElementwiseKernels {
  ForReals<RealElementwiseKernels> real;
};

template <class T>
const RealElementwiseKernels<T>& elementwise_kernels() {
  return kernel_set().elementwise.real.of<T>();
}

}  // namespace hem::detail::cpu

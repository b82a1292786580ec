#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

template <class T>
struct RealPoolingKernels {
  // `argmax` holds the index of the tap at which each maximum was found. The rows are output pixels, except in
  // `max_pool_backward`, where they are input pixels.
  void (*max_pool)(T* out, T* argmax, const T* in, const IndirectRows& rows, int64_t channels);
  void (*max_pool_backward)(T* out, const T* grad, const T* argmax, const IndirectRows& rows, int64_t channels);
  void (*max_pool_gather)(T* out, const T* in, const T* argmax, const IndirectRows& rows, int64_t channels);
};

struct PoolingKernels {
  ForReals<RealPoolingKernels> real;
};

template <class T>
const RealPoolingKernels<T>& pooling_kernels() {
  return kernel_set().pooling.real.of<T>();
}

}  // namespace hem::detail::cpu

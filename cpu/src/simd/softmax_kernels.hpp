#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

inline constexpr int64_t most_tile_lines = 1024;

// Dense tiles of whole lines: (lines, length) if `along`, and otherwise (length, lines).
template <class T>
struct LineTile {
  int64_t offset(int64_t line, int64_t place) const { return along ? line * length + place : place * lines + line; }

  T* out = nullptr;
  const T* in;
  const T* grad = nullptr;
  int64_t lines;
  int64_t length;
  bool along;
};

template <class T>
struct RealSoftmaxKernels {
  // (softmax - spread) * factor. There is a factor for each line, or none for 1.
  void (*softmax)(const LineTile<T>& tile, T spread, const T* factors);
  void (*log_softmax)(const LineTile<T>& tile);
  // `in` is the forward pass's result.
  void (*softmax_backward)(const LineTile<T>& tile);
  void (*log_softmax_backward)(const LineTile<T>& tile);
  // For each line its maximum, and then of x minus that, the logarithm of the exponentials' sum and the mean. The three
  // arrays need room for a vector more.
  void (*log_sum_exp)(const LineTile<T>& tile, T* largest, T* log_sum, T* mean);
};

struct SoftmaxKernels {
  ForReals<RealSoftmaxKernels> real;
};

template <class T>
const RealSoftmaxKernels<T>& softmax_kernels() {
  return kernel_set().softmax.real.of<T>();
}

}  // namespace hem::detail::cpu

#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// The windows of `count` neighbouring output pixels on each of some lines, all with the same taps. The first window
// reads at each tap's offset, and each further one `stride` pixels later. The pitches are from line to line.
struct WindowLines {
  const Tap* taps;
  int64_t tap_count;
  int64_t tap_run;  // the taps come in runs of this many, whose offsets and indices go up by one
  int64_t count;
  int64_t stride;
  int64_t channels;
  int64_t lines;
  int64_t in_pitch;
  int64_t out_pitch;
};

template <class T>
struct RealPoolingKernels {
  // `argmax` gets the index of the tap at which each maximum was found, unless it is null.
  void (*max_pool)(T* out, T* argmax, const T* in, const WindowLines& windows);
  // The rows are input pixels in the first of these, and output pixels in the second.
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

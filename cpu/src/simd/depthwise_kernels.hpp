#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// The kernels take this many outputs at a time, and read the `columns` of whole blocks.
inline constexpr int depthwise_block = 8;

// Taps of one row of a filter that slide along a line together: under tap k, output x reads the pixel at the offset
// `columns[x + k]` in the input's line, or the fill value if that is negative. A run has 1, 2, 3, 5 or 7 taps.
struct TapRun {
  int64_t taps;
  int64_t weights;  // the offset of the first tap's weights in a row of the filter
  const int64_t* columns;
};

// A line that is read together with one row of the filter, whose weights start at the offset `weights`.
template <class T>
struct FilterLine {
  const T* pixels;
  int64_t weights;
  // In a group of several channels, which of them each lane reads.
  int64_t member = 0;
};

// The work for one line of the result. The weights are (members of a group, taps, channels).
template <class T>
struct DepthwiseLine {
  int64_t begin;  // with `end`, a range of the outputs in a line
  int64_t end;
  int64_t channels;
  int64_t group_size;  // a power of two, and no more than a vector
  const TapRun* runs;
  int64_t run_count;
  int64_t tap_step;  // from the weights of one tap of a run to the next
  const FilterLine<T>* lines;
  int64_t line_count;
  const T* outside;        // a pixel that is read in place of one whose offset is negative
  Prefetcher* prefetcher;  // whose work is the values of a line of outputs
  Finish<T> finish = {};   // for the forward pass, which takes no residual
};

template <class T>
struct DepthwisePasses {
  int64_t longest_run;
  // In these two the lines are the input's. The first needs room for the pixels that a block reads, counted for
  // each run and line. The second adds to `sums`, which is laid out like the weights.
  void (*forward)(T* out, const T* weights, const T* bias, const DepthwiseLine<T>& work, const T** room);
  void (*weight_grad)(T* sums, const T* grad, const DepthwiseLine<T>& work);
  // The lines are the output's gradient, and it adds to a line of the input's.
  void (*input_grad)(T* out, const T* weights, const DepthwiseLine<T>& work);
};

template <class T>
struct RealDepthwiseKernels {
  DepthwisePasses<T> of_single_channels;
  DepthwisePasses<T> of_groups;  // all zeros where lanes cannot be shuffled
};

struct DepthwiseKernels {
  ForReals<RealDepthwiseKernels> real;
};

template <class T>
const RealDepthwiseKernels<T>& depthwise_kernels() {
  return kernel_set().depthwise.real.of<T>();
}

}  // namespace hem::detail::cpu

#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// The sources that one target is a weighted sum of, and the index of the first one's weight.
struct SourceRun {
  int64_t first;
  int64_t count;
  int64_t weight;
};

// A banded matrix of (targets, sources), with a run for each target.
template <class T>
struct BandedMatrix {
  const SourceRun* runs;
  const T* weights;
  int64_t weight_step;  // 0 if all sources of a run share one weight, else 1
  int64_t targets;
  int64_t sources;
};

// One term of a vector of targets: the vector of sources at `from`, shuffled by `pick_lanes`, times the weights.
template <class T>
struct WeightedShuffle {
  int64_t from;
  std::int32_t picks[max_lanes];
  T weights[max_lanes * sizeof(float) / sizeof(T)];
};

// A linear map from one line of elements to another. Each vector of targets sums the shuffles up to its entry in
// `ends`. The last vector moves back to overlap the one before it.
template <class T>
struct ShuffledLine {
  const WeightedShuffle<T>* shuffles;
  const int64_t* ends;
  int64_t targets;
  int64_t sources;
};

template <class T>
struct RealResamplingKernels {
  // Applies the matrix to the middle axis: from (outer, sources, inner) to (outer, targets, inner).
  void (*resample)(T* out, const T* in, const BandedMatrix<T>& matrix, int64_t outer, int64_t inner);
  // Applies two matrices at once to (outer, rows, columns, inner), where `inner` fills a vector.
  void (*resample_planes)(T* out, const T* in, const BandedMatrix<T>& rows, const BandedMatrix<T>& columns,
                          int64_t outer, int64_t inner);
  // The same for (outer, rows, line). It is null if the instruction set has no shuffles for it.
  void (*shuffle_planes)(T* out, const T* in, const BandedMatrix<T>& rows, const ShuffledLine<T>& line, int64_t outer);
};

struct ResamplingKernels {
  ForReals<RealResamplingKernels> real;
};

template <class T>
const RealResamplingKernels<T>& resampling_kernels() {
  return kernel_set().resampling.real.of<T>();
}

}  // namespace hem::detail::cpu

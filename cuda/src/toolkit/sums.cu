// The only file that includes CUB, which is slow to compile.

#include <cub/block/block_reduce.cuh>

#include "cuda/src/gpu.hpp"

namespace hem::detail::cuda {
namespace {

// One block sums each segment. The order of the additions is fixed, so every run gives the same bits.
__global__ void __launch_bounds__(block_size) sum_each_segment(double* sums, const double* values, int64_t length) {
  using BlockReduce = cub::BlockReduce<double, block_size>;
  __shared__ BlockReduce::TempStorage shared;
  double sum = 0;
  for (int64_t i = threadIdx.x; i < length; i += block_size) sum += values[blockIdx.x * length + i];
  sum = BlockReduce(shared).Sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

}  // namespace

void Gpu::sum_segments(double* sums, const double* values, int64_t segments, int64_t length) const {
  const CurrentGpu current(device_);
  sum_each_segment<<<static_cast<unsigned>(segments), block_size, 0, stream()>>>(sums, values, length);
  check_launch();
}

}  // namespace hem::detail::cuda

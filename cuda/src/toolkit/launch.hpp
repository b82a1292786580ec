#pragma once

#include <cuda_runtime.h>

#include "cuda/src/gpu.hpp"

namespace hem::detail::cuda {

// __grid_constant__ lets threads index the arrays inside `body` in place. Without it, each thread would copy them.
template <class Body>
__global__ void __launch_bounds__(block_size) run_grid(const __grid_constant__ Body body, int64_t count) {
  run_thread(body, count, gridDim.x, blockIdx.x, threadIdx.x);
}

// Queues `body(index)` for each index below `count`.
template <class Body>
void launch(const Gpu& gpu, int64_t count, const Body& body) {
  if (count == 0) return;
  run_grid<<<grid_size(count), block_size, 0, gpu.stream()>>>(body, count);
  gpu.check_launch();
}

}  // namespace hem::detail::cuda

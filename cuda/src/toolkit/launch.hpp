#pragma once

// Launches kernels on a GPU. cuda/src/block.hpp says how to write those whose threads cooperate.

#include <cuda_runtime.h>

#include "cuda/src/block.hpp"

#define HEM_DEVICE __device__
#define HEM_OUT_OF_LINE __device__ __noinline__
#define HEM_SHARED __shared__

namespace hem::detail::cuda {

template <class T>
struct PerThread {
  __device__ T& operator[](int /*thread*/) { return own; }

  T own;
};

class Block {
 public:
  __device__ int64_t index() const { return blockIdx.x; }

  template <class Work>
  __device__ void step(const Work& work) const {
    work(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  // Shuffles merge the members that share a warp, and the warps then meet in shared memory.
  template <class T, class Merge>
  __device__ void join(PerThread<T>& values, Teams teams, const Merge& merge) const {
    const int span = teams.size * teams.spacing;
    T value = values.own;
    for (int distance = teams.spacing; distance < lesser(span, warp_size); distance *= 2)
      value = merge(value, exchange(value, distance));
    const int gap = greater(teams.spacing, warp_size);
    if (span > gap) {
      // As words, since a __shared__ variable may have no constructor.
      __shared__ Words<T> posted[block_size];
      step([&](int thread) { posted[thread] = bits_as<Words<T>>(value); });
      step([&](int thread) {
        const int first = thread & ~(span - gap);
        value = bits_as<T>(posted[first]);
        for (int other = gap; other < span; other += gap) value = merge(value, bits_as<T>(posted[first + other]));
      });
    }
    values.own = value;
  }

  // The last block to arrive wraps the count around to 0, for the next launch on the GPU's one stream.
  __device__ bool is_last_of(int64_t blocks, int64_t group) const {
    if (blocks == 1) return true;
    static unsigned arrivals[max_block_groups];
    bool is_last = false;
    if (threadIdx.x == 0) {
      const auto others = static_cast<unsigned>(blocks - 1);
      __threadfence();
      is_last = atomicInc(arrivals + group, others) == others;
      __threadfence();
    }
    return __syncthreads_or(is_last) != 0;
  }

 private:
  template <class T>
  struct Words {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    unsigned words[sizeof(T) / sizeof(unsigned)];
  };

  template <class To, class From>
  __device__ static To bits_as(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
  }

  // The value of the thread whose number differs in that bit.
  template <class T>
  __device__ static T exchange(const T& value, int bit) {
    auto bits = bits_as<Words<T>>(value);
#pragma unroll
    for (unsigned& word : bits.words) word = __shfl_xor_sync(~0U, word, bit);
    return bits_as<T>(bits);
  }
};

// Sets a flag that any number of threads may set at once. It is true for the one that found it clear.
__device__ inline bool claim(unsigned& flag) { return atomicExch(&flag, 1) == 0; }

// __grid_constant__ lets threads index the arrays inside `body` in place. Without it, each thread would copy them.
template <class Body>
__global__ void __launch_bounds__(block_size) run_threads(const __grid_constant__ Body body, int64_t count) {
  if (const int64_t index = int64_t{blockIdx.x} * block_size + threadIdx.x; index < count) body(index);
}

template <class Body>
__global__ void __launch_bounds__(block_size) run_blocks(const __grid_constant__ Body body) {
  body(Block{});
}

// Queues `body(index)` for each index below `count`. Each has a thread of its own: a loop over indices would keep far
// more values in registers.
template <class Body>
void launch(const Gpu& gpu, int64_t count, const Body& body) {
  if (count == 0) return;
  const CurrentGpu current(gpu.device());
  run_threads<<<static_cast<unsigned>(ceil_div(count, block_size)), block_size, 0, gpu.stream()>>>(body, count);
  gpu.check_launch();
}

// Queues `body(block)` for that many blocks, which must be fewer than 2^31.
template <class Body>
void launch_blocks(const Gpu& gpu, int64_t blocks, const Body& body) {
  if (blocks == 0) return;
  const CurrentGpu current(gpu.device());
  run_blocks<<<static_cast<unsigned>(blocks), block_size, 0, gpu.stream()>>>(body);
  gpu.check_launch();
}

}  // namespace hem::detail::cuda

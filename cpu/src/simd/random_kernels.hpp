#pragma once

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/sequence.hpp"

namespace hem::detail::cpu {

// A run of Philox blocks, with their halves apart.
struct RandomBlocks {
  static constexpr int64_t capacity = 512;
  alignas(64) std::uint64_t low[capacity];
  alignas(64) std::uint64_t high[capacity];
};

// Standard draws from the blocks: floats from packed ones and doubles from whole ones, as sequence.hpp describes. They
// may write past `count` values, up to the next multiple of `packed_group`.
template <class T>
struct RealRandomKernels {
  void (*uniform)(T* out, const RandomBlocks& blocks, int64_t count, int digits);
  void (*normal)(T* out, const RandomBlocks& blocks, int64_t count);
};

struct RandomKernels {
  // Block i has the counter {first.low + i * step, first.high}. It too rounds `count` up.
  void (*philox)(RandomBlocks& blocks, std::uint64_t key, RandomBits first, std::uint64_t step, int64_t count);
  ForReals<RealRandomKernels> real;
};

}  // namespace hem::detail::cpu

#pragma once

// How much work fills a large GPU. These are constants, and not the numbers of the card in use, so that the order of a
// sum's additions depends on its shape alone.

#include "cuda/src/block.hpp"

namespace hem::detail::cuda {

inline constexpr int64_t multiprocessors = 132;  // of an H100
inline constexpr int64_t filling_blocks = 4 * multiprocessors;
inline constexpr int64_t filling_threads = filling_blocks * block_size;

// How many of `items` to give each thread: one until the GPU is full, and never more than `most`.
inline int64_t items_per_thread(int64_t items, int64_t most) {
  return lesser(greater<int64_t>(items / filling_threads, 1), most);
}

// The least power of two that reaches `count`, or else `most`, which is one too.
inline int power_of_two_for(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

}  // namespace hem::detail::cuda

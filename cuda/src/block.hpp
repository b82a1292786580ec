#pragma once

// How to write a kernel whose threads cooperate, so that nvcc compiles it and the tests can also run it on the host.
//
// `launch_blocks` of <launch.hpp> takes a function of a Block, and that is a row of steps. In a step, every thread runs
// a function of its number, and then waits for the others. The code between the steps is the block's: it must do the
// same for every thread, and write only to local variables. A GPU runs it in each thread, and the host runs it once.
//
//   launch_blocks(gpu, rows, [=] HEM_DEVICE(const Block& block) {
//     HEM_SHARED float row[block_size];  // one for the block
//     PerThread<float> sums;             // one for each thread, kept from step to step
//     block.step([&](int thread) { row[thread] = in[block.index() * block_size + thread]; });
//     block.step([&](int thread) { sums[thread] = row[thread] * row[block_size - 1 - thread]; });
//     block.join(sums, Teams{}, [](float a, float b) { return a + b; });
//     block.step([&](int thread) {
//       if (thread == 0) out[block.index()] = sums[thread];
//     });
//   });
//
// A Block has two more things to offer:
// - `join(values, teams, merge)` leaves each thread with the merged values of its team, in a fixed order. `merge` must
//   be commutative, and the values a multiple of four bytes.
// - `is_last_of(blocks, group)` is true in the last one of that many blocks to ask about that group. This block then
//   sees all that the others wrote before they asked, and can finish their work without another launch. All blocks of a
//   launch must have the same count for a group.

#include "cuda/src/gpu.hpp"

namespace hem::detail::cuda {

inline constexpr unsigned block_size = 256;
inline constexpr int warp_size = 32;

// The groups that one launch may name in `is_last_of`.
inline constexpr int max_block_groups = 2048;

// Divides a block into teams of `size` threads, whose numbers are `spacing` apart. Both are powers of two, and their
// product is at most the block's size.
struct Teams {
  int size = block_size;
  int spacing = 1;

  // A thread's place in its team.
  HEM_PORTABLE int member(int thread) const { return thread / spacing & (size - 1); }
  // The teams count from 0, in the order of their first threads.
  HEM_PORTABLE int team(int thread) const { return thread / (size * spacing) * spacing + (thread & (spacing - 1)); }
  HEM_PORTABLE int count() const { return static_cast<int>(block_size) / size; }
};

}  // namespace hem::detail::cuda

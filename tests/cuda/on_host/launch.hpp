#pragma once

#include "cuda/src/gpu.hpp"

namespace hem::detail::cuda {

// Runs the work now, or adds it to the graph that this thread is making.
void submit(const Gpu& gpu, std::function<void()> work);

// Runs the same grid on the host, backwards, so that a kernel cannot rely on the order of its threads.
template <class Body>
void launch(const Gpu& gpu, int64_t count, const Body& body) {
  static_assert(sizeof(Body) + sizeof(count) <= 4096, "a kernel's parameters may take 4 KiB");
  submit(gpu, [count, body] {
    const unsigned blocks = grid_size(count);
    for (unsigned block = blocks; block-- > 0;) {
      for (unsigned thread = block_size; thread-- > 0;) run_thread(body, count, blocks, block, thread);
    }
  });
}

}  // namespace hem::detail::cuda

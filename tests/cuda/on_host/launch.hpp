#pragma once

// Runs the same grids on the host. Blocks and threads go backwards, so that a kernel cannot rely on their order.

#include <atomic>
#include <map>

#include "cuda/src/block.hpp"
#include "tests/cuda/on_host/launch_log.hpp"

#define HEM_DEVICE
#define HEM_OUT_OF_LINE
#define HEM_SHARED

namespace hem::detail::cuda {

template <class T>
struct PerThread {
  T& operator[](int thread) { return all[thread]; }

  T all[block_size];
};

class Block {
 public:
  // `arrivals` counts the calls of `is_last_of` for each group.
  Block(int64_t index, std::map<int64_t, int64_t>& arrivals) : index_(index), arrivals_(arrivals) {}

  int64_t index() const { return index_; }

  template <class Work>
  void step(const Work& work) const {
    for (int thread = block_size; thread-- > 0;) work(thread);
  }

  template <class T, class Merge>
  void join(PerThread<T>& values, Teams teams, const Merge& merge) const {
    if (teams.size == 1) return;
    const int others = (teams.size - 1) * teams.spacing;
    step([&](int thread) {
      if ((thread & others) != 0) values[thread & ~others] = merge(values[thread & ~others], values[thread]);
    });
    step([&](int thread) { values[thread] = values[thread & ~others]; });
  }

  bool is_last_of(int64_t blocks, int64_t group) const {
    if (blocks == 1) return true;
    if (group >= max_block_groups) throw_unhandled("group of blocks", static_cast<int>(group));
    return ++arrivals_[group] == blocks;
  }

 private:
  int64_t index_;
  std::map<int64_t, int64_t>& arrivals_;
};

inline bool claim(unsigned& flag) { return std::atomic_ref(flag).exchange(1) == 0; }

// Runs the work now, or adds it to the graph that this thread is making.
void submit(const Gpu& gpu, std::function<void()> work);

template <std::size_t ParameterBytes>
void submit_kernel(const Gpu& gpu, int64_t blocks, std::function<void()> work) {
  static_assert(ParameterBytes <= 4096, "a kernel's parameters may take 4 KiB");
  if (blocks == 0) return;
  if (test::launch_log != nullptr) return test::launch_log->push_back({blocks, ParameterBytes});
  submit(gpu, std::move(work));
}

template <class Body>
void launch(const Gpu& gpu, int64_t count, const Body& body) {
  submit_kernel<sizeof(Body) + sizeof(count)>(gpu, ceil_div(count, block_size), [count, body] {
    for (int64_t index = count; index-- > 0;) body(index);
  });
}

template <class Body>
void launch_blocks(const Gpu& gpu, int64_t blocks, const Body& body) {
  submit_kernel<sizeof(Body)>(gpu, blocks, [blocks, body] {
    std::map<int64_t, int64_t> arrivals;
    for (int64_t index = blocks; index-- > 0;) body(Block(index, arrivals));
  });
}

}  // namespace hem::detail::cuda

#pragma once

// What each algorithm's file gives to run.cpp, and what they share.

#include <algorithm>
#include <hem/cpu.hpp>
#include <numeric>

#include "cpu/src/convolution/epilogue.hpp"
#include "cpu/src/convolution/slabs.hpp"
#include "cpu/src/convolution/weight_grad.hpp"

namespace hem::detail::cpu {

// A forward pass or an input gradient.
template <class T>
struct Run {
  const Plan& plan;
  T* out;
  const T* in;
  const PackedWeights& weights;
  EpilogueRun<T> epilogue;
};

template <class T>
struct WeightGradRun {
  const Plan& plan;
  T* out;
  const T* grad;
  const T* in;
};

template <class T>
void run_indirect(const Run<T>& run);

template <class T>
void pointwise_forward(const Run<T>& run);

template <class T>
void staged_forward(const Run<T>& run);
template <class T>
void staged_weight_grad(const WeightGradRun<T>& run);

template <class T>
void depthwise_forward(const Run<T>& run);
template <class T>
void depthwise_input_grad(const Run<T>& run);
template <class T>
void depthwise_weight_grad(const WeightGradRun<T>& run);

PackedWeights pack_widened(const Plan& plan, const Array& weight);
template <class T>
void run_widened(const Run<T>& run, const Array& out, const Array& in);
template <class T>
void widened_weight_grad(const Plan& plan, const Array& out, const Array& grad, const Array& in);

void winograd_forward(const Run<float>& run);
void winograd_input_grad(const Run<float>& run);
void winograd_weight_grad(const WeightGradRun<float>& run);

// `parallel_for` counts cost in elements touched. About this many multiply-adds take as long as touching one.
inline constexpr int64_t multiply_adds_per_element = 16;

// The panels [first, last), counted through all groups, for one block of rows. They make those channels of the result.
struct PanelTask {
  int64_t block;
  int64_t first;
  int64_t last;
  int64_t first_channel;
  int64_t last_channel;
};

// Cuts a run into tasks. A task takes all panels of a block, unless there are too few blocks for the threads. Splitting
// N changes the order of no sum, so it may depend on the number of threads.
class PanelTasks {
 public:
  PanelTasks(const Plan& plan, int64_t blocks, int64_t tasks_per_thread = 1)
      : plan_(plan), blocks_(blocks), panels_(plan.conv.groups * plan.group_panels()) {
    const int64_t threads = get_num_threads();
    const bool is_balanced = blocks >= 8 * threads || (blocks % threads == 0 && blocks >= tasks_per_thread * threads);
    // The number of tasks is a multiple of that of the threads, if the panels allow.
    const int64_t wanted = round_up(ceil_div(tasks_per_thread * threads, blocks), threads / std::gcd(blocks, threads));
    slices_ = is_balanced ? 1 : std::min(panels_, wanted);
    const Window& window = plan.conv.window;
    cost_ = window.batch * window.output_pixels() * plan.conv.out_channels / count() *
            (plan.conv.fan_in() / multiply_adds_per_element + 1);
  }

  int64_t count() const { return blocks_ * slices_; }
  int64_t cost() const { return cost_; }
  PanelTask operator[](int64_t index) const {
    const int64_t slice = unravel(index, slices_);
    const int64_t first = panels_ * slice / slices_;
    const int64_t last = panels_ * (slice + 1) / slices_;
    return {index, first, last, Panel(plan_, first).channel, Panel(plan_, last - 1).end_channel()};
  }

 private:
  const Plan& plan_;
  int64_t blocks_;
  int64_t panels_;
  int64_t slices_;
  int64_t cost_;
};

}  // namespace hem::detail::cpu

#pragma once

// What all weight gradients share. Their sum over the pixels is cut into chunks (split-K), whose partial sums are added
// in order. The plan fixes the chunks, so the result does not depend on the number of threads.

#include "cpu/src/convolution/plan.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// One task: a block of one group's weights, summed over some of the parts into which the algorithm cuts the pixels.
template <class T>
struct WeightBlock {
  int64_t first_input;  // among all channels, as is `first_output`
  int64_t inputs;
  int64_t first_output;
  int64_t outputs;
  int64_t first_part;
  int64_t last_part;
  T* sums;  // (inputs, taps, pitch), which start as zeros unless the method is `swapped`
  int64_t pitch;
};

// `add` adds to a block's sums. To a depthwise convolution, all channels are the outputs of one group.
template <class T>
void sum_weight_grad(T* out, const Plan& plan, int64_t parts, FunctionRef<const WeightBlock<T>&> add);

}  // namespace hem::detail::cpu

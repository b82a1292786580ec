#pragma once

// A convolution's weights are (output, input, tap). These go between that and the kernels' layouts.

#include <hem/cpu.hpp>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// Multiply-adds that take about as long as touching one element.
inline constexpr int64_t multiply_adds_per_element = 16;

// Whether `dots` is faster than `product` for sums of `taps` runs.
template <class T>
bool is_narrow(int64_t columns, int64_t taps, int64_t run) {
  constexpr int64_t sum_of_lanes_cost = 6;
  const int64_t lanes = kernels<T>().lanes;
  return columns < lanes && columns * (taps * ceil_div(run, lanes) + sum_of_lanes_cost) * 4 < taps * run * 3;
}

// The pass that weights are packed for. It decides which channels the GEMM sums over.
enum class Pass : std::uint8_t { Forward, InputGrad };

inline bool k_is_output_channels(Pass pass) {
  switch (pass) {
    case Pass::Forward:
      return false;
    case Pass::InputGrad:
      return true;
  }
  unhandled("Pass", pass);
}

// The channels of one group that lie along the GEMM's K, and along its N.
inline int64_t k_channels(const Convolution& conv, Pass pass) {
  return k_is_output_channels(pass) ? conv.group_outputs() : conv.group_inputs();
}
inline int64_t n_channels(const Convolution& conv, Pass pass) {
  return k_is_output_channels(pass) ? conv.group_inputs() : conv.group_outputs();
}

// Each group's weights as the right operand of a Product, whose rows are (tap, summed channel).
template <class T>
class PackedWeights {
 public:
  PackedWeights(const Array& weight, const Convolution& conv, Pass pass, bool narrow = false);

  const T* group(int64_t index) const { return panels_.data() + index * group_panels_ * panel_size_; }
  int64_t panel_size() const { return panel_size_; }
  // Runs the product on the kernel that the weights were packed for.
  void multiply(const Gemm<T>& args) const {
    return width_ == 1 ? kernels<T>().narrow_gemm(args, 1) : kernels<T>().gemm(args);
  }

 private:
  int64_t width_;
  int64_t panel_size_;
  int64_t group_panels_;
  Scratch<T> panels_;
};

// Some outputs of one group as a convolution of its own, whose weights a thread can pack for itself.
struct WeightSlice {
  WeightSlice(const Array& all, const Convolution& whole, int64_t group, int64_t first, int64_t count)
      : weight(all.slice(0, group * whole.group_outputs() + first, count)),
        conv{.window = whole.window, .out_channels = count} {
    conv.window.channels = whole.group_inputs();
  }

  Array weight;
  Convolution conv;
};

// Where there are too few tasks for the threads, they share out the output channels as well. No sum changes by that.
template <class T>
int64_t slice_width(int64_t outputs, int64_t tasks) {
  return round_up(ceil_div(outputs, ceil_div(get_num_threads(), tasks)), kernels<T>().panel_width);
}

// Adds up the chunks' (tap, input, output) sums, in order, into the weight's gradient.
template <class T>
void reduce_partial_sums(T* out, T* sums, int64_t chunks, const Convolution& conv);

}  // namespace hem::detail::cpu

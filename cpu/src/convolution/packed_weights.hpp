#pragma once

// Weight packing. A convolution's weights are (output channels, input channels of a group, taps), and the GEMM kernels
// want them as B: K rows of (tap, channel), cut into panels of columns. PackedWeights converts to that layout, and
// `reduce_partial_sums` brings weight gradients back from the GEMM's (tap, input, output).

#include <hem/cpu.hpp>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// `parallel_for` counts cost in elements touched. About this many multiply-adds take as long as touching one.
inline constexpr int64_t multiply_adds_per_element = 16;

// Whether `narrow_gemm` is faster than `gemm`, where N is `columns` and K is `taps` runs of `run` elements. For one
// row, `gemm` takes a multiply-add for each step of K. `narrow_gemm` takes one for each vector of K and then a sum of
// lanes, for each column, and is chosen where that comes to less than three quarters.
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

// Each group's weights as the B of a Gemm. With `narrow`, each panel is a single column, as `narrow_gemm` wants it.
template <class T>
class PackedWeights {
 public:
  PackedWeights(const Array& weight, const Convolution& conv, Pass pass, bool narrow = false);

  const T* group(int64_t index) const { return panels_.data() + index * group_panels_ * panel_size_; }
  int64_t panel_size() const { return panel_size_; }
  // Runs the Gemm on the kernel that the weights were packed for.
  void multiply(const Gemm<T>& args) const {
    return width_ == 1 ? kernels<T>().narrow_gemm(args, 1) : kernels<T>().gemm(args);
  }

 private:
  int64_t width_;
  int64_t panel_size_;
  int64_t group_panels_;
  Scratch<T> panels_;
};

// A range of one group's output channels, seen as a convolution of its own so that a thread can pack just those
// weights.
struct WeightSlice {
  WeightSlice(const Array& all, const Convolution& whole, int64_t group, int64_t first, int64_t count)
      : weight(all.slice(0, group * whole.group_outputs() + first, count)),
        conv{.window = whole.window, .out_channels = count} {
    conv.window.channels = whole.group_inputs();
  }

  Array weight;
  Convolution conv;
};

// The output channels that one task takes, in whole panels. That is all of them, unless there are fewer tasks than
// threads. Splitting N changes the order of no sum, so it may depend on the number of threads.
template <class T>
int64_t slice_width(int64_t outputs, int64_t tasks) {
  return round_up(ceil_div(outputs, ceil_div(get_num_threads(), tasks)), kernels<T>().panel_width);
}

// Ends a split-K weight gradient: adds up `sums`, which is (chunks, taps, inputs, outputs), in the order of the chunks,
// and transposes the total into the weights' layout. It overwrites the first chunk.
template <class T>
void reduce_partial_sums(T* out, T* sums, int64_t chunks, const Convolution& conv);

}  // namespace hem::detail::cpu

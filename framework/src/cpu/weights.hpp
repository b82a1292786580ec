#pragma once

// A convolution's weights are (output, input, tap). These go between that and the kernels' layouts.

#include "framework/src/cpu/cpu_backend.hpp"
#include "framework/src/cpu/parallel.hpp"
#include "framework/src/cpu/simd/kernels.hpp"

namespace hem::detail::cpu {

// Multiply-adds that take about as long as touching one element.
inline constexpr int64_t products_per_cost = 16;

// Whether `dots` is faster than `product` for sums of `taps` runs.
template <class T>
bool is_narrow(int64_t columns, int64_t taps, int64_t run) {
  constexpr int64_t sum_of_lanes_cost = 6;
  const int64_t lanes = kernels<T>().lanes;
  return columns < lanes && columns * (taps * ceil_div(run, lanes) + sum_of_lanes_cost) * 4 < taps * run * 3;
}

// Each group's weights as the right operand of a Product, whose rows are (tap, summed channel).
template <class T>
class PackedWeights {
 public:
  PackedWeights(const Array& weight, const Convolution& conv, bool sums_outputs, bool narrow = false);

  const T* group(int64_t index) const { return panels_.data() + index * group_panels_ * panel_size_; }
  int64_t panel_size() const { return panel_size_; }
  // Runs the product on the kernel that the weights were packed for.
  void multiply(const Product<T>& product) const {
    return width_ == 1 ? kernels<T>().dots(product, 1) : kernels<T>().product(product);
  }

 private:
  int64_t width_;
  int64_t panel_size_;
  int64_t group_panels_;
  Scratch<T> panels_;
};

// Adds up the chunks' (tap, input, output) sums, in order, into the weight's gradient.
template <class T>
void gather_chunks(T* out, T* sums, int64_t chunks, const Convolution& conv);

}  // namespace hem::detail::cpu

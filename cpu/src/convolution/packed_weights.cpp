#include "cpu/src/convolution/packed_weights.hpp"

#include <algorithm>

#include "cpu/src/simd/elementwise_kernels.hpp"

namespace hem::detail::cpu {

template <class T>
PackedWeights<T>::PackedWeights(const Array& weight, const Convolution& conv, Pass pass, bool narrow)
    : width_(narrow ? 1 : kernels<T>().panel_width),
      panel_size_(conv.window.taps() * k_channels(conv, pass) * width_),
      group_panels_(ceil_div(n_channels(conv, pass), width_)),
      panels_(conv.groups * group_panels_ * panel_size_) {
  const RealKernels<T>& simd = kernels<T>();
  const int64_t taps = conv.window.taps();
  const bool k_is_outputs = k_is_output_channels(pass);
  const int64_t rows = k_channels(conv, pass);
  const int64_t columns = n_channels(conv, pass);
  parallel_for(conv.groups * group_panels_, panel_size_, [&](int64_t first, int64_t last) {
    const Scratch<T> transposed(panel_size_);
    for (int64_t panel = first; panel < last; ++panel) {
      const int64_t column = panel % group_panels_ * width_;
      const int64_t count = std::min(width_, columns - column);
      const T* from = weight.data<T>() + panel / group_panels_ * conv.group_outputs() * conv.fan_in() +
                      column * (k_is_outputs ? taps : conv.fan_in());
      T* to = panels_.data() + panel * panel_size_;
      if (narrow) {
        simd.transpose(to, rows, from, k_is_outputs ? conv.fan_in() : taps, rows, taps);
        continue;
      }
      // The weights are transposed to (input, tap, output) and then packed tap by tap, so that both steps move whole
      // vectors.
      const int64_t outputs = k_is_outputs ? rows : count;
      simd.transpose(transposed.data(), outputs, from, conv.fan_in(), outputs, (k_is_outputs ? count : rows) * taps);
      for (int64_t tap = 0; tap < taps; ++tap) {
        simd.pack(to + tap * rows * width_, panel_size_, transposed.data() + tap * outputs, rows,
                  k_is_outputs ? 1 : taps * outputs, count, k_is_outputs ? taps * outputs : 1);
      }
    }
  });
}

template <class T>
void reduce_partial_sums(T* out, T* sums, int64_t chunks, const Convolution& conv) {
  constexpr int64_t task_inputs = 8;
  const RealKernels<T>& simd = kernels<T>();
  const int64_t taps = conv.window.taps();
  const int64_t inputs = conv.group_inputs();
  const int64_t outputs = conv.out_channels;
  parallel_for(ceil_div(inputs, task_inputs), chunks * task_inputs * taps * outputs, [&](int64_t first, int64_t last) {
    const Scratch<T> ordered(task_inputs * taps * outputs);
    for (int64_t input = first * task_inputs; input < std::min(last * task_inputs, inputs); input += task_inputs) {
      const int64_t count = std::min(task_inputs, inputs - input);
      for (int64_t tap = 0; tap < taps; ++tap) {
        T* total = sums + (tap * inputs + input) * outputs;
        for (int64_t chunk = 1; chunk < chunks; ++chunk) {
          const T* term = total + chunk * conv.fan_in() * outputs;
          elementwise_kernels<T>().map(MapOp::Add,
                                       {.out = total, .inputs = {{total}, {term}}, .columns = count * outputs});
        }
        for (int64_t i = 0; i < count; ++i)
          std::copy_n(total + i * outputs, outputs, ordered.data() + (i * taps + tap) * outputs);
      }
      simd.transpose(out + input * taps, conv.fan_in(), ordered.data(), outputs, count * taps, outputs);
    }
  });
}

template class PackedWeights<float>;
template class PackedWeights<double>;
template void reduce_partial_sums(float*, float*, int64_t, const Convolution&);
template void reduce_partial_sums(double*, double*, int64_t, const Convolution&);

}  // namespace hem::detail::cpu

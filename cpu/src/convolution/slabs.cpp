#include "cpu/src/convolution/slabs.hpp"

#include <algorithm>
#include <utility>

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/convolution/winograd_tiling.hpp"
#include "cpu/src/copy.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

int64_t plain_slab_size(const Plan& plan) { return plan.conv.window.taps() * plan.slab_channels * plan.panel_width; }

int64_t slab_size(const Plan& plan) {
  return plan.method.algorithm == Algorithm::Winograd ? winograd_slab_size(plan) : plain_slab_size(plan);
}

template <class T>
Slab<T> slab_at(const T* values, const Plan& plan, int64_t index) {
  const int64_t first = index * plan.slab_channels;
  return {values, first, std::min(plan.slab_channels, plan.k_channels() - first)};
}

template <class T>
void pack_plain(T* to, const Plan& plan, const T* weight, const Panel& panel, int64_t first, int64_t channels) {
  const RealKernels<T>& simd = kernels<T>();
  const int64_t taps = plan.conv.window.taps();
  const int64_t width = plan.panel_width;
  const bool k_is_outputs = plan.pass == Pass::InputGrad;
  const int64_t k_stride = k_is_outputs ? plan.conv.fan_in() : taps;
  const int64_t n_stride = k_is_outputs ? taps : plan.conv.fan_in();
  const T* from =
      weight + panel.group * plan.conv.group_outputs() * plan.conv.fan_in() + first * k_stride + panel.first * n_stride;
  if (plan.method.narrow) {
    for (int64_t column = 0; column < panel.columns; ++column)
      simd.transpose(to + column * taps * channels, channels, from + column * n_stride, k_stride, channels, taps);
    return;
  }
  if (taps == 1) return simd.pack(to, width, 0, from, channels, k_stride, panel.columns, n_stride);
  if (panel.columns % simd.lanes != 0) std::fill_n(to, taps * channels * width, T(0));
  if (k_is_outputs) {
    for (int64_t k = 0; k < channels; ++k) {
      copy_matrix({to + k * width, channels * width, 1}, {const_cast<T*>(from) + k * k_stride, 1, taps}, taps,
                  panel.columns, dtype_of<T>());
    }
    return;
  }
  // A few channels at a time are transposed to (channel, tap, column), and then sorted by tap.
  const Scratch<T> transposed(simd.lanes * taps * width);
  for (int64_t k = 0; k < channels; k += simd.lanes) {
    const int64_t count = std::min(simd.lanes, channels - k);
    simd.transpose(transposed.data(), width, from + k * taps, n_stride, panel.columns, count * taps);
    for (int64_t tap = 0; tap < taps; ++tap)
      simd.pack(to + (tap * channels + k) * width, width, 0, transposed.data() + tap * width, count, taps * width,
                panel.columns, 1);
  }
}

template <class T>
void pack_slab(T* to, const Plan& plan, const T* weight, const Panel& panel, int64_t index) {
  const Slab<T> slab = slab_at(to, plan, index);
  if constexpr (std::is_same_v<T, float>) {
    if (plan.method.algorithm == Algorithm::Winograd) {
      const Scratch<T> plain(plain_slab_size(plan));
      if (panel.columns < plan.panel_width) std::fill_n(plain.data(), plain_slab_size(plan), T(0));
      pack_plain(plain.data(), plan, weight, panel, slab.first_channel, slab.channels);
      return transform_slab(to, plan, plain.data(), slab.channels);
    }
  }
  pack_plain(to, plan, weight, panel, slab.first_channel, slab.channels);
}

// The weights of the convolution that leads back from the output to the input.
Array flipped(const Array& weight, const Convolution& back) {
  const int64_t taps = back.window.taps();
  Array view = weight.reshaped({back.groups, back.group_inputs(), back.group_outputs(), taps}).permute({0, 2, 1, 3});
  view.offset += (taps - 1) * view.strides[3];
  view.strides[3] = -view.strides[3];
  const Array result = view.empty_like(view.shape);
  cpu_backend().copy(result, view);
  return result;
}

}  // namespace

Array in_pairs(const Plan& plan, const Array& weight) {
  if (!plan.method.paired) return weight;
  const bool k_is_outputs = plan.pass == Pass::InputGrad || plan.method.swapped;
  const int64_t outer = k_is_outputs ? plan.conv.groups : plan.conv.out_channels;
  return paired(weight, {outer, plan.unpaired, weight.numel() / outer / plan.unpaired});
}

Shape packing_key(const Plan& plan) {
  const Method& method = plan.method;
  Shape key{static_cast<int64_t>(method.algorithm),
            static_cast<int64_t>(plan.pass),
            method.narrow,
            method.form,
            method.square,
            method.swapped,
            method.paired,
            plan.conv.groups,
            plan.panel_width,
            plan.slab_channels,
            method.algorithm == Algorithm::Widened ? plan.block_images : 0};
  for (const WindowAxis& axis : plan.conv.window.axes) key.push_back(axis.stride);  // which cuts up Winograd's filters
  return key;
}

PackedWeights pack(const Plan& plan, const Array& given) {
  if (plan.method.algorithm == Algorithm::Widened) return pack_widened(plan, given);
  const Array plain = in_pairs(plan, given);
  const Array weight = plan.method.swapped ? flipped(plain, plan.conv) : plain;
  if (plan.method.algorithm == Algorithm::Depthwise) {
    const Array grouped = weight.reshaped(
        {plan.conv.groups, plan.conv.group_outputs(), plan.conv.group_inputs(), plan.conv.window.taps()});
    return {weight, contiguous(grouped.permute(plan.pass == Pass::Forward ? Shape{2, 3, 0, 1} : Shape{1, 3, 0, 2}))};
  }
  const int64_t count = plan.conv.groups * plan.group_panels() * plan.panel_slabs();
  const int64_t size = slab_size(plan);
  const Array slabs = weight.empty_like({count, size});
  with_real_type(plan.dtype, [&]<class T>(T) {
    parallel_for(count, size, [&](int64_t first, int64_t last) {
      for (int64_t slab = first; slab < last; ++slab) {
        pack_slab(slabs.data<T>() + slab * size, plan, weight.data<T>(), Panel(plan, slab / plan.panel_slabs()),
                  slab % plan.panel_slabs());
      }
    });
  });
  return {weight, slabs};
}

template <class T>
SlabReader<T>::SlabReader(const Plan& plan, const PackedWeights& weights)
    : plan_(plan), weights_(weights), size_(slab_size(plan)) {}

template <class T>
Slab<T> SlabReader<T>::read(const Panel& panel, int64_t index, int64_t end_panel) {
  const int64_t number = panel.index * plan_.panel_slabs() + index;
  if (weights_.slabs.defined()) {
    Slab<T> slab = slab_at(weights_.slabs.template data<T>() + number * size_, plan_, index);
    if (plan_.streams_weights && number + 1 < end_panel * plan_.panel_slabs()) slab.next = slab.values + size_;
    return slab;
  }
  if (!own_) own_.emplace(size_);
  if (std::exchange(held_, number) != number)
    pack_slab(own_->data(), plan_, weights_.plain.template data<T>(), panel, index);
  return slab_at(own_->data(), plan_, index);
}

template <class T>
Prefetcher::Region SlabReader<T>::weights_after(const Panel& panel, int64_t index) const {
  int64_t number = panel.index * plan_.panel_slabs() + index + 1;
  const Slab<T> slab = slab_at<T>(nullptr, plan_, unravel(number, plan_.panel_slabs()));
  if (weights_.slabs.defined() || number == plan_.conv.groups * plan_.group_panels()) return {};
  const Panel next(plan_, number);
  const int64_t taps = plan_.conv.window.taps();
  const int64_t fan_in = plan_.conv.fan_in();
  const T* group = weights_.plain.template data<T>() + next.group * plan_.conv.group_outputs() * fan_in;
  return plan_.pass == Pass::Forward ? region_of(group + next.first * fan_in + slab.first_channel * taps, next.columns,
                                                 slab.channels * taps, fan_in)
                                     : region_of(group + slab.first_channel * fan_in + next.first * taps, slab.channels,
                                                 next.columns * taps, fan_in);
}

template class SlabReader<float>;
template class SlabReader<double>;

}  // namespace hem::detail::cpu

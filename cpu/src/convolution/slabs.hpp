#pragma once

// Weight packing. The GEMM kernels want the weights as B, so a slab is rows of (tap, channel) by one panel of columns.
// For the narrow kernels it is stored column by column, and for Winograd it is transformed.

#include "cpu/src/convolution/plan.hpp"
#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/prefetch.hpp"

namespace hem::detail::cpu {

// Some columns of one group's N. `index` counts the panels through all groups.
struct Panel {
  Panel(const Plan& plan, int64_t index)
      : index(index),
        group(index / plan.group_panels()),
        first(index % plan.group_panels() * plan.panel_width),
        columns(lesser(plan.panel_width, plan.n_channels() - first)),
        channel(group * plan.n_channels() + first) {}

  int64_t end_channel() const { return channel + columns; }

  int64_t index;
  int64_t group;
  int64_t first;  // in the group
  int64_t columns;
  int64_t channel;  // of the first column in the result
};

// A panel's weights for some channels of one group's K.
template <class T>
struct Slab {
  const T* values;
  int64_t first_channel;
  int64_t channels;
  const T* next = nullptr;  // the values of the slab that the thread takes after it, if the plan streams them
};

// Gives one thread the slabs, which it packs if that was not done ahead.
template <class T>
class SlabReader {
 public:
  SlabReader(const Plan& plan, const PackedWeights& weights);

  // It is valid until the next call. The thread goes on through the panels before `end_panel`.
  Slab<T> read(const Panel& panel, int64_t index, int64_t end_panel);
  // The plain weights of the slab after that one, if it is yet to be packed.
  Prefetcher::Region weights_after(const Panel& panel, int64_t index) const;

 private:
  const Plan& plan_;
  const PackedWeights& weights_;
  int64_t size_;
  std::optional<Scratch<T>> own_;
  int64_t held_ = -1;  // the number of the slab in `own_`
};

// Multiplies rows of `a` by a slab into those of `out`, for the Indirect and Staged algorithms. A tap of the rows may
// stand for `joined_taps` of the filter, whose channels follow each other in `a`.
template <class T>
void multiply(const Plan& plan, T* out, const T* a, const IndirectRows& rows, const Panel& panel, const Slab<T>& slab,
              const T* bias, Finish<T> finish, Prefetcher& prefetcher, int64_t joined_taps = 1) {
  if (finish.residual != nullptr) finish.residual += panel.channel;
  const Gemm<T> gemm{.rows = rows,
                     .a = a + slab.first_channel,
                     .k_per_tap = joined_taps * slab.channels,
                     .a_step = 1,
                     .b = slab.values,
                     .panel_width = plan.panel_width,
                     .panel_size = plan.conv.window.taps() * slab.channels,
                     .n = panel.columns,
                     .c = out + panel.channel,
                     .bias = bias,
                     .accumulate = slab.first_channel > 0,
                     .prefetcher = &prefetcher,
                     .finish = slab.first_channel + slab.channels == plan.k_channels() ? finish : Finish<T>{},
                     .factors = plan.factors,
                     .next_b = slab.next};
  return plan.method.narrow ? kernels<T>().narrow_gemm(gemm, 1) : kernels<T>().gemm(gemm);
}

}  // namespace hem::detail::cpu

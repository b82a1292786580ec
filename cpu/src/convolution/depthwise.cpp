#include "cpu/src/convolution/depthwise.hpp"

#include <algorithm>

#include "cpu/src/convolution/staging.hpp"
#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/stencil.hpp"
#include "cpu/src/table.hpp"

namespace hem::detail::cpu {
namespace {

// Stages the input as if the convolution had one group, so that the channels stay side by side, and hands each box's
// pixels to a kernel.
class StagedBoxes {
 public:
  explicit StagedBoxes(const Convolution& conv)
      : staging_({.window = conv.window, .out_channels = conv.out_channels, .groups = 1, .fill = conv.fill},
                 std::clamp<int64_t>((1 << 15) / conv.out_channels, 64, 512)),
        channels_(conv.out_channels) {
    for (const int64_t offset : staging_.tap_offsets()) taps_.push_back({offset, std::ssize(taps_)});
  }

  int64_t count() const { return staging_.box_count(); }
  int64_t cost() const { return staging_.box_pixels() * channels_; }

  template <class T, class Kernel>
  void for_each(const T* in, int64_t first, int64_t last, const Kernel& kernel) const {
    const Scratch<T> buffer(staging_.buffer_size());
    std::vector<int64_t> sources;
    std::vector<int64_t> targets;
    for (int64_t index = first; index < last; ++index) {
      const Staging::Box box = staging_.box(index);
      staging_.stage(buffer.data(), in, box, 0);
      staging_.list_pixels(box, sources, targets);
      kernel(buffer.data(), IndirectRows{.sources = sources.data(),
                                         .targets = targets.data(),
                                         .count = box.pixels(),
                                         .taps = taps_.data(),
                                         .tap_count = std::ssize(taps_)});
    }
  }

 private:
  Staging staging_;
  int64_t channels_;
  Table<Tap> taps_;
};

Array taps_first(const Array& weight, const Convolution& conv) {
  return contiguous(weight.reshaped({conv.out_channels, conv.window.taps()}).permute({1, 0}));
}

}  // namespace

void depthwise_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                       const Convolution& conv) {
  const Array weights = taps_first(weight, conv);
  const StagedBoxes boxes(conv);
  with_real_type(out.dtype, [&]<class T>(T) {
    parallel_for(boxes.count(), boxes.cost(), [&](int64_t first, int64_t last) {
      boxes.for_each(in.data<T>(), first, last, [&](const T* staged, const IndirectRows& rows) {
        kernels<T>().depthwise(out.data<T>(), staged, weights.data<T>(), bias.data<T>(), rows, conv.out_channels);
      });
    });
  });
}

void depthwise_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv) {
  constexpr int64_t wanted_pixels = 512;
  const Array weights = taps_first(weight, conv);
  const Stencil stencil(conv.window, Stencil::Direction::Backward, conv.out_channels, conv.out_channels);
  with_real_type(out.dtype, [&]<class T>(T) {
    stencil.for_each(ceil_div(wanted_pixels, conv.window.input_pixels()), conv.out_channels,
                     [&](const IndirectRows& rows) {
                       kernels<T>().depthwise(out.data<T>(), grad.data<T>(), weights.data<T>(), /*bias=*/nullptr, rows,
                                              conv.out_channels);
                     });
  });
}

// The sum over pixels is split into chunks of boxes by the shape alone, so it does not depend on the number of threads.
void depthwise_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  constexpr int64_t most_chunks = 32;
  const StagedBoxes boxes(conv);
  const int64_t chunks = std::min(most_chunks, boxes.count());
  const Array sums = out.empty_like({chunks, conv.window.taps(), conv.out_channels});
  fill(sums, 0);
  with_real_type(out.dtype, [&]<class T>(T) {
    parallel_for(chunks, boxes.count() / chunks * boxes.cost(), [&](int64_t first, int64_t last) {
      for (int64_t chunk = first; chunk < last; ++chunk) {
        boxes.for_each(in.data<T>(), boxes.count() * chunk / chunks, boxes.count() * (chunk + 1) / chunks,
                       [&](const T* staged, const IndirectRows& rows) {
                         kernels<T>().depthwise_weight_grad(sums.data<T>() + chunk * out.numel(), staged,
                                                            grad.data<T>(), rows, conv.out_channels);
                       });
      }
    });
  });
  backend(out).reduce(ReduceOp::Sum, out.reshaped({1, conv.out_channels, conv.window.taps()}), sums.permute({0, 2, 1}));
}

}  // namespace hem::detail::cpu

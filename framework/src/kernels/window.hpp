#pragma once

#include "framework/src/kernels/axis_map.hpp"

namespace hem::detail {

// A convolution's or a pooling's kernel, sliding along one padded axis. The positions within the kernel are called
// taps.
struct WindowAxis {
  AxisMap map = {};
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t out = 1;

  // The padded positions that `outputs` windows in a row cover.
  HEM_PORTABLE int64_t span(int64_t outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }

  // The input position under a tap of one output's window, or -1 for the fill value.
  HEM_PORTABLE int64_t source(int64_t output, int64_t tap) const {
    return map.source(output * stride + tap * dilation);
  }

  // The inverse of `source`: calls `visit(output, tap)`, in a fixed order, for each pair that reads `input` and has its
  // tap in the range. MayRepeat may be false for Constant padding, which copies no input twice. That saves a GPU many
  // registers.
  template <bool MayRepeat = true, class Visit>
  HEM_PORTABLE void for_each_reader(int64_t input, int64_t first_tap, int64_t end_tap, const Visit& visit) const {
    const Readers readers = MayRepeat ? map.readers(input) : Readers{.first = input + map.before, .first_count = 1};
    for (int64_t n = 0; n < readers.count(); ++n) {
      // The position lies `offset` into a window. Only offsets that are on a tap and lead back to a window's start will
      // do, so the loop steps along the coarser of those two grids.
      const int64_t position = readers[n];
      const int64_t last = lesser((end_tap - 1) * dilation, position);
      int64_t offset = greater(first_tap * dilation, position - (out - 1) * stride);
      if (offset > last) continue;
      const int64_t step = greater(stride, dilation);
      int64_t to_grid = (stride > dilation ? position : end_tap * dilation) - offset;
      if (step > 1) offset += unravel(to_grid, step);
      for (; offset <= last; offset += step) {
        int64_t output = position - offset;
        int64_t tap = offset;
        if ((stride == 1 || unravel(output, stride) == 0) && (dilation == 1 || unravel(tap, dilation) == 0))
          visit(output, tap);
      }
    }
  }
};

// The geometry of convolution and pooling: always depth, height and width, the first ones trivial in 1d and 2d.
struct Window {
  int64_t batch = 0;
  int64_t channels = 0;
  WindowAxis axes[3] = {};

  HEM_PORTABLE int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  HEM_PORTABLE int64_t input_pixels() const { return axes[0].map.size * axes[1].map.size * axes[2].map.size; }
  HEM_PORTABLE int64_t output_pixels() const { return axes[0].out * axes[1].out * axes[2].out; }
};

// A Window with what convolution adds. The input has `window.channels` channels.
struct Convolution {
  Window window = {};
  int64_t out_channels = 0;
  int64_t groups = 1;
  double fill = 0;

  HEM_PORTABLE int64_t group_inputs() const { return window.channels / groups; }
  HEM_PORTABLE int64_t group_outputs() const { return out_channels / groups; }
  HEM_PORTABLE bool is_depthwise() const { return groups > 1 && groups == window.channels && groups == out_channels; }
  // The number of products in one output's sum.
  HEM_PORTABLE int64_t fan_in() const { return window.taps() * group_inputs(); }
};

}  // namespace hem::detail

#pragma once

#include "framework/src/kernels/window.hpp"

namespace hem::detail::cuda {

// An input or output pixel of a convolution or a pooling, and the pixels on the other side that it is connected to. A
// pixel's index is flat over (batch, depth, height, width), and a tap's over the kernel's (depth, height, width). The
// readers of an input pixel are the output pixels whose windows cover it, directly or through the padding.
class Pixel {
 public:
  HEM_PORTABLE static Pixel of_output(const Window& window, int64_t index) { return {window, index, true}; }
  HEM_PORTABLE static Pixel of_input(const Window& window, int64_t index) { return {window, index, false}; }

  // For an output pixel: the input pixel under a tap, or -1 where the tap is on the fill value.
  HEM_PORTABLE int64_t source(int64_t tap) const {
    const WindowAxis* axes = window_.axes;
    const int64_t w = axes[2].source(w_, unravel(tap, axes[2].kernel));
    const int64_t h = axes[1].source(h_, unravel(tap, axes[1].kernel));
    const int64_t d = axes[0].source(d_, tap);
    return d < 0 || h < 0 || w < 0 ? -1
                                   : ((image_ * axes[0].map.size + d) * axes[1].map.size + h) * axes[2].map.size + w;
  }

  // For an output pixel: calls `visit(source(tap), tap)` for each tap, at less cost than asking for each.
  template <class Visit>
  HEM_PORTABLE void for_each_source(const Visit& visit) const {
    const WindowAxis* axes = window_.axes;
    int64_t tap = 0;
    for (int64_t d_tap = 0; d_tap < axes[0].kernel; ++d_tap) {
      const int64_t d = axes[0].source(d_, d_tap);
      for (int64_t h_tap = 0; h_tap < axes[1].kernel; ++h_tap) {
        const int64_t h = axes[1].source(h_, h_tap);
        const int64_t row = ((image_ * axes[0].map.size + d) * axes[1].map.size + h) * axes[2].map.size;
        for (int64_t w_tap = 0; w_tap < axes[2].kernel; ++w_tap) {
          const int64_t w = axes[2].source(w_, w_tap);
          visit(d < 0 || h < 0 || w < 0 ? -1 : row + w, tap++);
        }
      }
    }
  }

  // For an input pixel: calls `visit(output pixel, tap)` for each time that it is read. `MayRepeat` can be false if the
  // padding is constant, and so never repeats an input pixel.
  template <bool MayRepeat = true, class Visit>
  HEM_PORTABLE void for_each_reader(const Visit& visit) const {
    const WindowAxis* axes = window_.axes;
    axes[0].for_each_reader<MayRepeat>(d_, 0, axes[0].kernel, [&](int64_t d, int64_t d_tap) {
      axes[1].for_each_reader<MayRepeat>(h_, 0, axes[1].kernel, [&](int64_t h, int64_t h_tap) {
        axes[2].for_each_reader<MayRepeat>(w_, 0, axes[2].kernel, [&](int64_t w, int64_t w_tap) {
          visit(((image_ * axes[0].out + d) * axes[1].out + h) * axes[2].out + w,
                (d_tap * axes[1].kernel + h_tap) * axes[2].kernel + w_tap);
        });
      });
    });
  }

 private:
  HEM_PORTABLE Pixel(const Window& window, int64_t index, bool output) : window_(window), image_(index) {
    const WindowAxis* axes = window.axes;
    w_ = unravel(image_, output ? axes[2].out : axes[2].map.size);
    h_ = unravel(image_, output ? axes[1].out : axes[1].map.size);
    d_ = unravel(image_, output ? axes[0].out : axes[0].map.size);
  }

  const Window& window_;
  int64_t image_;
  int64_t d_;
  int64_t h_;
  int64_t w_;
};

}  // namespace hem::detail::cuda

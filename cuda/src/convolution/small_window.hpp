#pragma once

// What Pixel does, for one image whose sizes fit in 32 bits, and with the padding's arithmetic out of line. That takes
// half the registers and instructions, which counts where a tap has only a few products to do.

#include "framework/src/kernels/window.hpp"

namespace hem::detail::cuda {

class SmallAxis {
 public:
  explicit SmallAxis(const WindowAxis& axis)
      : size(static_cast<int>(axis.map.size)),
        out(static_cast<int>(axis.out)),
        kernel(static_cast<int>(axis.kernel)),
        stride_(static_cast<int>(axis.stride)),
        dilation_(static_cast<int>(axis.dilation)),
        interior_begin_(static_cast<int>(axis.map.interior_begin())),
        interior_end_(static_cast<int>(axis.map.interior_end())),
        before_(static_cast<int>(axis.map.before)),
        map_(axis.map) {}

  // As in WindowAxis.
  HEM_PORTABLE int source(int output, int tap) const {
    const int position = output * stride_ + tap * dilation_;
    if (position >= interior_begin_ && position < interior_end_) return position - before_;
    return map_.mode == PadMode::Constant ? -1 : source_in_padding(position);
  }

  // One of the padded positions that hold an input, and how many there are.
  struct Copy {
    int position;
    int count;
  };
  [[gnu::noinline]] HEM_PORTABLE Copy copy_of(int input, int number) const {
    const Readers readers = map_.readers(input);
    const auto count = static_cast<int>(readers.count());
    return {.position = static_cast<int>(readers[count > 1 ? number % count : 0]), .count = count};
  }

  // Calls `visit(output, tap)` for each window that has a tap on this padded position.
  template <class Visit>
  HEM_PORTABLE void for_each_reader(int position, const Visit& visit) const {
    const int step = dilation_ == 1 ? stride_ : 1;
    for (int tap = step > 1 ? position % step : 0; tap < kernel && tap * dilation_ <= position; tap += step) {
      const int start = position - tap * dilation_;
      const int output = stride_ > 1 ? start / stride_ : start;
      if (output < out && output * stride_ == start) visit(output, tap);
    }
  }

  int size;
  int out;
  int kernel;

 private:
  [[gnu::noinline]] HEM_PORTABLE int source_in_padding(int position) const {
    return static_cast<int>(map_.source(position));
  }

  int stride_;
  int dilation_;
  int interior_begin_;
  int interior_end_;
  int before_;
  AxisMap map_;
};

// Pixels count from the start of their image, and -1 stands for the fill value.
class SmallWindow {
 public:
  static bool fits(const Window& window) {
    constexpr int64_t limit = INT32_MAX / 2;
    int64_t padded_pixels = 1;
    for (const WindowAxis& axis : window.axes)
      padded_pixels = lesser(padded_pixels * lesser(axis.map.padded, limit), limit);
    return padded_pixels < limit && window.input_pixels() < limit;
  }

  explicit SmallWindow(const Window& window) : d_(window.axes[0]), h_(window.axes[1]), w_(window.axes[2]) {}

  struct Point {
    int d;
    int h;
    int w;
  };
  HEM_PORTABLE Point output_at(int pixel) const { return point_in(pixel, h_.out, w_.out); }

  // The input pixel under one tap of an output.
  HEM_PORTABLE int source(Point output, int tap) const {
    const Point at = point_in(tap, h_.kernel, w_.kernel);
    return input_pixel(d_.source(output.d, at.d), h_.source(output.h, at.h), w_.source(output.w, at.w));
  }

  // Calls `visit(input pixel, tap)` for each tap of an output pixel.
  template <class Visit>
  HEM_PORTABLE void for_each_source(int pixel, const Visit& visit) const {
    const Point output = output_at(pixel);
    int tap = 0;
    for (int d_tap = 0; d_tap < d_.kernel; ++d_tap) {
      const int d = d_.source(output.d, d_tap);
      for (int h_tap = 0; h_tap < h_.kernel; ++h_tap) {
        const int h = h_.source(output.h, h_tap);
        for (int w_tap = 0; w_tap < w_.kernel; ++w_tap) visit(input_pixel(d, h, w_.source(output.w, w_tap)), tap++);
      }
    }
  }

  // Calls `visit(output pixel, tap)` for each time that an input pixel is read, directly or through the padding.
  template <class Visit>
  HEM_PORTABLE void for_each_reader(int pixel, const Visit& visit) const {
    const Point input = point_in(pixel, h_.size, w_.size);
    for (int copy = 0, copies = 1; copy < copies; ++copy) {
      const SmallAxis::Copy w = w_.copy_of(input.w, copy);
      const SmallAxis::Copy h = h_.copy_of(input.h, copy == 0 ? 0 : copy / w.count);
      const SmallAxis::Copy d = d_.copy_of(input.d, copy == 0 ? 0 : copy / (w.count * h.count));
      copies = w.count * h.count * d.count;
      if (copies > 0) for_each_reader_of({d.position, h.position, w.position}, visit);
    }
  }

 private:
  HEM_PORTABLE static Point point_in(unsigned index, unsigned height, unsigned width) {
    const unsigned row = index / width;
    return {static_cast<int>(row / height), static_cast<int>(row % height), static_cast<int>(index % width)};
  }

  HEM_PORTABLE int input_pixel(int d, int h, int w) const {
    return (d | h | w) < 0 ? -1 : (d * h_.size + h) * w_.size + w;
  }

  template <class Visit>
  HEM_PORTABLE void for_each_reader_of(Point padded, const Visit& visit) const {
    d_.for_each_reader(padded.d, [&](int d, int d_tap) {
      h_.for_each_reader(padded.h, [&](int h, int h_tap) {
        w_.for_each_reader(padded.w, [&](int w, int w_tap) {
          visit((d * h_.out + h) * w_.out + w, (d_tap * h_.kernel + h_tap) * w_.kernel + w_tap);
        });
      });
    });
  }

  SmallAxis d_;
  SmallAxis h_;
  SmallAxis w_;
};

}  // namespace hem::detail::cuda

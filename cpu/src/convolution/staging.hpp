#pragma once

// Staging pads a convolution's input piece by piece. It cuts the output into boxes of (image, depth, height, width)
// pixels. For one box and some channels, it copies the input under the box's windows through the padding map into a
// channels-last buffer that stays in cache. Every window lies wholly inside that buffer, so the kernels need no test
// for borders, in any padding mode.

#include "cpu/src/prefetch.hpp"
#include "cpu/src/table.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

// Each output reads the input at its own position, and no other.
inline bool is_plain(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.map.is_identity() && axis.out == axis.map.size && axis.stride == 1;
}

class Staging {
 public:
  static constexpr int rank = 4;
  static constexpr int width = rank - 1;

  struct Box {
    int64_t start[rank];
    int64_t size[rank];

    int64_t pixels() const { return size[0] * size[1] * size[2] * size[3]; }
  };

  // `pitch` is the room for each pixel's channels in the buffer.
  Staging(const Convolution& conv, int64_t most_pixels, int64_t pitch);

  int64_t box_count() const { return counts_[0] * counts_[1] * counts_[2] * counts_[3]; }
  int64_t box_pixels() const { return sizes_[0] * sizes_[1] * sizes_[2] * sizes_[3]; }
  Box box(int64_t index) const;

  int64_t buffer_size() const { return steps_[0] * sizes_[0]; }
  template <class T>
  void stage(T* buffer, const T* in, const Box& box, int64_t first_channel, int64_t channels) const;

  // Roughly the input that a box is the first to read. `in` points to the first of the channels.
  template <class T>
  Prefetcher::Region input_region(const T* in, const Box& box, int64_t channels) const {
    const auto [first, count] = input_pixels(box);
    return region_of(in + first * in_channels_, count, channels, in_channels_);
  }
  int64_t first_output(const Box& box) const;

  // How many taps a kernel can treat as one. Without dilation, a window's pixels along the width are adjacent in the
  // buffer, so their channels are one contiguous stretch of K.
  static int64_t joined_taps(const Window& window) { return window.axes[2].dilation == 1 ? window.axes[2].kernel : 1; }
  // Where each tap reads, relative to its window's start.
  Table<int64_t> tap_offsets() const;
  // For each pixel of the box, the offset of its window in the buffer and its own offset in the output.
  void list_pixels(const Box& box, Table<int64_t>& sources, Table<int64_t>& targets) const;
  // The distance in the buffer from one window to the next along the width.
  int64_t pixel_step() const { return window_step(width); }

  // Calls `visit(offset, pixel)` for each line of the box along the width, with the offset of its first window in the
  // buffer and the index of its first output pixel.
  template <class Visit>
  void for_each_line(const Box& box, const Visit& visit) const {
    int64_t pixel = first_output(box);
    // A box is a run of pixels: it is whole on the axes after the first one on which it is longer than one.
    for (int64_t image = 0; image < box.size[0]; ++image) {
      for (int64_t d = 0; d < box.size[1]; ++d) {
        for (int64_t h = 0; h < box.size[2]; ++h, pixel += box.size[width])
          visit(image * window_step(0) + d * window_step(1) + h * window_step(2), pixel);
      }
    }
  }

 private:
  // The first, and their number.
  std::pair<int64_t, int64_t> input_pixels(const Box& box) const;
  // A window of one tap needs only the positions that its stride leads to.
  int64_t sampling(int a) const { return axes_[a].kernel == 1 ? axes_[a].stride : 1; }
  int64_t extent(int a, int64_t outputs) const { return axes_[a].kernel == 1 ? outputs : axes_[a].span(outputs); }
  int64_t window_step(int a) const { return axes_[a].stride / sampling(a) * steps_[a]; }

  WindowAxis axes_[rank];
  int64_t in_channels_;
  int64_t out_channels_;
  double fill_;
  int64_t sizes_[rank];   // of a whole box, in output pixels
  int64_t counts_[rank];  // of boxes
  int64_t steps_[rank];   // the buffer's strides
};

}  // namespace hem::detail::cpu

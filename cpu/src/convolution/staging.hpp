#pragma once

// Staging pads a convolution's input piece by piece. It cuts each image's output into boxes of (depth, height, width)
// pixels. For one box and one group, it copies the input under the box's windows through the padding map into a
// channels-last buffer that stays in cache. Every window lies wholly inside that buffer, so the kernels need no test
// for borders, in any padding mode.

#include <vector>

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

class Staging {
 public:
  struct Box {
    int64_t image;
    int64_t start[3];
    int64_t size[3];

    int64_t pixels() const { return size[0] * size[1] * size[2]; }
  };

  Staging(const Convolution& conv, int64_t most_pixels);

  int64_t box_count() const { return conv_.window.batch * counts_[0] * counts_[1] * counts_[2]; }
  int64_t box_pixels() const { return sizes_[0] * sizes_[1] * sizes_[2]; }
  Box box(int64_t index) const;

  int64_t buffer_size() const { return steps_[0] * conv_.window.axes[0].span(sizes_[0]); }
  template <class T>
  void stage(T* buffer, const T* in, const Box& box, int64_t group) const;

  // Where each tap reads, relative to its window's start.
  std::vector<int64_t> tap_offsets() const;
  // For each pixel of the box, the offset of its window in the buffer and its own offset in the output.
  void list_pixels(const Box& box, std::vector<int64_t>& sources, std::vector<int64_t>& targets) const;
  // The distance in the buffer from one window to the next along the width.
  int64_t pixel_step() const { return conv_.window.axes[2].stride * steps_[2]; }

  // Calls `visit(offset, pixel)` for each line of the box along the width, with the offset of its first window in the
  // buffer and the index of its first output pixel.
  template <class Visit>
  void for_each_line(const Box& box, const Visit& visit) const {
    const WindowAxis* axes = conv_.window.axes;
    for (int64_t d = 0; d < box.size[0]; ++d) {
      for (int64_t h = 0; h < box.size[1]; ++h) {
        const int64_t line = (box.image * axes[0].out + box.start[0] + d) * axes[1].out + box.start[1] + h;
        visit(d * axes[0].stride * steps_[0] + h * axes[1].stride * steps_[1], line * axes[2].out + box.start[2]);
      }
    }
  }

 private:
  Convolution conv_;
  int64_t sizes_[3];   // of a whole box, in output pixels
  int64_t counts_[3];  // of boxes in an image
  int64_t steps_[3];   // the buffer's strides
};

}  // namespace hem::detail::cpu

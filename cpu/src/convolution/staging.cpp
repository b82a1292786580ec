#include "cpu/src/convolution/staging.hpp"

#include <algorithm>

#include "framework/src/check.hpp"

namespace hem::detail::cpu {

// A box takes as much of the width as `most_pixels` allows, then of the height, then of the depth. Each axis is cut
// into parts of nearly equal size.
Staging::Staging(const Convolution& conv, int64_t most_pixels) : conv_(conv) {
  Shape buffer{conv.group_inputs()};
  int64_t step = conv.group_inputs();
  for (int a = 2; a >= 0; --a) {
    const WindowAxis& axis = conv.window.axes[a];
    counts_[a] = ceil_div(axis.out, std::max<int64_t>(most_pixels, 1));
    sizes_[a] = ceil_div(axis.out, counts_[a]);
    most_pixels /= sizes_[a];
    steps_[a] = step;
    buffer.push_back(axis.span(sizes_[a]));
    step = buffer.numel();
  }
}

Staging::Box Staging::box(int64_t index) const {
  Box box{};
  for (int a = 2; a >= 0; --a) {
    box.start[a] = unravel(index, counts_[a]) * sizes_[a];
    box.size[a] = std::min(sizes_[a], conv_.window.axes[a].out - box.start[a]);
  }
  box.image = index;
  return box;
}

std::vector<int64_t> Staging::tap_offsets() const {
  const WindowAxis* axes = conv_.window.axes;
  std::vector<int64_t> offsets(conv_.window.taps());
  for (int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
    int64_t rest = tap;
    for (int a = 2; a >= 0; --a) offsets[tap] += unravel(rest, axes[a].kernel) * axes[a].dilation * steps_[a];
  }
  return offsets;
}

void Staging::list_pixels(const Box& box, std::vector<int64_t>& sources, std::vector<int64_t>& targets) const {
  sources.resize(box.pixels());
  targets.resize(box.pixels());
  int64_t row = 0;
  for_each_line(box, [&](int64_t offset, int64_t pixel) {
    for (int64_t w = 0; w < box.size[2]; ++w, ++row) {
      sources[row] = offset + w * pixel_step();
      targets[row] = (pixel + w) * conv_.out_channels;
    }
  });
}

template <class T>
void Staging::stage(T* buffer, const T* in, const Box& box, int64_t group) const {
  const WindowAxis* axes = conv_.window.axes;
  const AxisMap& columns = axes[2].map;
  const int64_t pitch = conv_.window.channels;
  const int64_t channels = conv_.group_inputs();
  const auto fill = static_cast<T>(conv_.fill);
  const int64_t first = box.start[2] * axes[2].stride;
  const int64_t last = first + axes[2].span(box.size[2]);
  // With a single group, the interior of a line is one block of memory.
  const int64_t run_begin = std::clamp(columns.interior_begin(), first, last);
  const int64_t run_end = channels == pitch ? std::clamp(columns.interior_end(), run_begin, last) : run_begin;

  for (int64_t d = 0; d < axes[0].span(box.size[0]); ++d) {
    const int64_t depth = axes[0].map.source(box.start[0] * axes[0].stride + d);
    for (int64_t h = 0; h < axes[1].span(box.size[1]); ++h) {
      const int64_t height = axes[1].map.source(box.start[1] * axes[1].stride + h);
      T* to = buffer + d * steps_[0] + h * steps_[1];
      if (depth < 0 || height < 0) {
        std::fill_n(to, (last - first) * channels, fill);
        continue;
      }
      const T* line = in + ((box.image * axes[0].map.size + depth) * axes[1].map.size + height) * columns.size * pitch +
                      group * channels;
      for (int64_t position = first; position < last;) {
        const int64_t source = columns.source(position);
        const int64_t pixels = position == run_begin && run_end > run_begin ? run_end - run_begin : 1;
        to = source < 0 ? std::fill_n(to, channels, fill) : std::copy_n(line + source * pitch, pixels * channels, to);
        position += pixels;
      }
    }
  }
}

template void Staging::stage(float*, const float*, const Box&, int64_t) const;
template void Staging::stage(double*, const double*, const Box&, int64_t) const;

}  // namespace hem::detail::cpu

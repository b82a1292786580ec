#include "cpu/src/convolution/staging.hpp"

#include <algorithm>
#include <utility>

#include "cpu/src/copy.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t most_elements_of_images = 1 << 17;

WindowAxis plain_axis(int64_t size) { return {.map = AxisMap::identity(size), .out = size}; }

}  // namespace

// A box takes as much of the width as `most_pixels` allows, then of the height, the depth and the batch. Each axis is
// cut into parts of nearly equal size.
Staging::Staging(const Convolution& conv, int64_t most_pixels, int64_t pitch)
    : axes_{plain_axis(conv.window.batch), conv.window.axes[0], conv.window.axes[1], conv.window.axes[2]},
      in_channels_(conv.window.channels),
      out_channels_(conv.out_channels),
      fill_(conv.fill) {
  // Plain axes at the end are one long line.
  for (int a = width - 1; a >= 0 && is_plain(axes_[width]) && is_plain(axes_[a]); --a)
    axes_[width] = plain_axis(axes_[width].out * std::exchange(axes_[a], plain_axis(1)).out);
  Shape buffer{pitch};
  for (int a = width; a >= 0; --a) {
    // Wide padding can make even one small image fill the cache.
    if (a == 0) most_pixels = std::min(most_pixels, most_elements_of_images / buffer.numel());
    sizes_[a] = ceil_div(axes_[a].out, ceil_div(axes_[a].out, std::max<int64_t>(most_pixels, 1)));
    counts_[a] = ceil_div(axes_[a].out, sizes_[a]);
    most_pixels = counts_[a] == 1 ? most_pixels / sizes_[a] : 1;
    steps_[a] = buffer.numel();
    buffer.push_back(extent(a, sizes_[a]));
  }
  buffer.numel();  // throws if the buffer's size overflows
}

Staging::Box Staging::box(int64_t index) const {
  Box box{};
  for (int a = width; a >= 0; --a) {
    box.start[a] = unravel(index, counts_[a]) * sizes_[a];
    box.size[a] = std::min(sizes_[a], axes_[a].out - box.start[a]);
  }
  return box;
}

int64_t Staging::first_output(const Box& box) const {
  int64_t pixel = 0;
  for (int a = 0; a < rank; ++a) pixel = pixel * axes_[a].out + box.start[a];
  return pixel;
}

std::pair<int64_t, int64_t> Staging::input_pixels(const Box& box) const {
  int64_t first = 0;
  int64_t last = 0;
  for (int a = 0; a < rank; ++a) {
    const WindowAxis& axis = axes_[a];
    const int64_t start = box.start[a] * axis.stride - axis.map.before;
    const auto clamped = [&](int64_t position) { return std::clamp<int64_t>(position, 0, axis.map.size - 1); };
    const int64_t end = clamped(start + axis.span(box.size[a]) - 1);
    // Where a later axis is cut, earlier boxes have read all but the last slice of this one.
    const bool is_cut = a < width && counts_[a + 1] > 1;
    first = first * axis.map.size + (is_cut ? end : clamped(start));
    last = last * axis.map.size + end;
  }
  return {first, last + 1 - first};
}

Table<int64_t> Staging::tap_offsets() const {
  Table<int64_t> offsets(axes_[1].kernel * axes_[2].kernel * axes_[3].kernel, 0);
  for (int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
    int64_t rest = tap;
    for (int a = width; a > 0; --a) offsets[tap] += unravel(rest, axes_[a].kernel) * axes_[a].dilation * steps_[a];
  }
  return offsets;
}

void Staging::list_pixels(const Box& box, Table<int64_t>& sources, Table<int64_t>& targets) const {
  sources.resize(box.pixels());
  targets.resize(box.pixels());
  int64_t row = 0;
  for_each_line(box, [&, step = pixel_step()](int64_t offset, int64_t pixel) {
    for (int64_t w = 0; w < box.size[width]; ++w, ++row) {
      sources[row] = offset + w * step;
      targets[row] = (pixel + w) * out_channels_;
    }
  });
}

template <class T>
void Staging::stage(T* buffer, const T* in, const Box& box, int64_t first_channel, int64_t channels) const {
  const auto position = [&](int a, int64_t i) { return box.start[a] * axes_[a].stride + i * sampling(a); };
  const AxisMap& columns = axes_[width].map;
  const int64_t pitch = steps_[width];
  const int64_t pixels = extent(width, box.size[width]);
  const auto fill = static_cast<T>(fill_);
  // The interior of a line is copied at once.
  const auto first_from = [&](int64_t bound) {
    return std::min(ceil_div(std::max<int64_t>(bound - position(width, 0), 0), sampling(width)), pixels);
  };
  const int64_t interior = first_from(columns.interior_begin());
  const int64_t interior_pixels = first_from(columns.interior_end()) - interior;
  const int64_t source_step = sampling(width) * in_channels_;

  const auto stage_line = [&](T* to, const T* line) {
    for (int64_t i = 0; i < pixels;) {
      const int64_t source = columns.source(position(width, i));
      const int64_t count = i == interior && interior_pixels > 0 ? interior_pixels : 1;
      if (source < 0) {
        std::fill_n(to + i * pitch, channels, fill);
      } else if (count == 1 || (source_step == channels && pitch == channels)) {
        std::copy_n(line + source * in_channels_, count * channels, to + i * pitch);
      } else {
        copy_matrix({to + i * pitch, pitch, 1}, {const_cast<T*>(line) + source * in_channels_, source_step, 1}, count,
                    channels, dtype_of<T>());
      }
      i += count;
    }
  };
  for (int64_t image = 0; image < box.size[0]; ++image) {
    for (int64_t d = 0; d < extent(1, box.size[1]); ++d) {
      const int64_t depth = axes_[1].map.source(position(1, d));
      for (int64_t h = 0; h < extent(2, box.size[2]); ++h) {
        const int64_t height = axes_[2].map.source(position(2, h));
        T* to = buffer + image * steps_[0] + d * steps_[1] + h * steps_[2];
        if (depth < 0 || height < 0) {
          std::fill_n(to, pixels * pitch, fill);
          continue;
        }
        const int64_t line = (position(0, image) * axes_[1].map.size + depth) * axes_[2].map.size + height;
        stage_line(to, in + line * columns.size * in_channels_ + first_channel);
      }
    }
  }
}

template void Staging::stage(float*, const float*, const Box&, int64_t, int64_t) const;
template void Staging::stage(double*, const double*, const Box&, int64_t, int64_t) const;

}  // namespace hem::detail::cpu

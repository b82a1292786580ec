// Max pooling from (batch, input pixels, channels) to (batch, output pixels, channels), and its derivatives. No padded
// copy is made: a window lists only those of its taps that are on the input. The forward pass records in `argmax` which
// tap won. The backward pass has two forms, and in neither do two threads write to one element. With small windows, it
// runs over the inputs in vectors, and each collects the gradients of the windows that it won. Otherwise it runs over
// the outputs of one image, and adds each gradient where `argmax` points.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/pooling_kernels.hpp"
#include "cpu/src/stencil.hpp"
#include "cpu/src/table.hpp"

namespace hem::detail::cpu {
namespace {

struct Range {
  bool operator==(const Range&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// The input position at which an output's window starts. It is negative in the padding.
int64_t window_start(const WindowAxis& axis, int64_t output) { return output * axis.stride - axis.map.before; }

// The taps of an output's window that are on the input.
Range taps_inside(const WindowAxis& axis, int64_t output) {
  const auto taps_before = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position - window_start(axis, output), 0);
    return std::min(axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation), axis.kernel);
  };
  return {taps_before(0), taps_before(axis.map.size)};
}

// The output after the last one whose window ends on the input. There must be one.
int64_t end_of_whole_windows(const WindowAxis& axis) {
  return std::min((axis.map.size + axis.map.before - axis.span(1)) / axis.stride + 1, axis.out);
}

// The offset of a pixel in its image, in elements.
int64_t pixel_offset(const Window& window, int64_t d, int64_t h, int64_t w) {
  return ((d * window.axes[1].map.size + h) * window.axes[2].map.size + w) * window.channels;
}

// The taps in a range on each axis, with offsets from the first of them. It keeps the list while the ranges stay.
class TapList {
 public:
  const Table<Tap>& of(const Window& window, Range depth, Range height, Range width) {
    if (depth == ranges_[0] && height == ranges_[1] && width == ranges_[2]) return taps_;
    ranges_[0] = depth;
    ranges_[1] = height;
    ranges_[2] = width;
    const WindowAxis* axes = window.axes;
    taps_.resize((depth.end - depth.begin) * (height.end - height.begin) * (width.end - width.begin));
    Tap* tap = taps_.data();
    for (int64_t d = depth.begin; d < depth.end; ++d) {
      for (int64_t h = height.begin; h < height.end; ++h) {
        for (int64_t w = width.begin; w < width.end; ++w) {
          *tap++ = {.offset = pixel_offset(window, (d - depth.begin) * axes[0].dilation,
                                           (h - height.begin) * axes[1].dilation, (w - width.begin) * axes[2].dilation),
                    .index = (d * axes[1].kernel + h) * axes[2].kernel + w};
        }
      }
    }
    return taps_;
  }

 private:
  Range ranges_[3];
  Table<Tap> taps_;
};

// Pools lines of outputs along the width. The kernel takes neighbouring lines together if their taps are the same. Of
// those it takes the windows that lie within the width all at once, and those at either end one by one.
template <class T>
class LinePooler {
 public:
  LinePooler(T* out, T* argmax, const T* in, const Window& window)
      : out_(out), argmax_(argmax), in_(in), window_(window) {}

  void pool(Range lines, Range columns) {
    while (lines.begin < lines.end) lines.begin += pool_first(lines, columns);
  }

 private:
  // Pools the first line and those like it, and returns their number.
  int64_t pool_first(Range lines, Range columns) {
    const WindowAxis* axes = window_.axes;
    const WindowAxis& width = axes[2];
    const int64_t channels = window_.channels;
    const int64_t image_size = window_.input_pixels() * channels;
    int64_t image = lines.begin;
    const int64_t h = unravel(image, axes[1].out);
    const int64_t d = unravel(image, axes[0].out);
    const Range depths = taps_inside(axes[0], d);
    const Range heights = taps_inside(axes[1], h);
    const bool line_is_image = axes[0].out * axes[1].out == 1;
    int64_t alike = lines.end - lines.begin;
    if (!line_is_image)
      alike = heights == Range{0, axes[1].kernel} ? std::min(alike, end_of_whole_windows(axes[1]) - h) : 1;
    const int64_t in_pitch = alike == 1 ? 0 : line_is_image ? image_size : pixel_offset(window_, 0, axes[1].stride, 0);
    for (int64_t w = columns.begin; w < columns.end;) {
      const Range widths = taps_inside(width, w);
      const bool whole = widths == Range{0, width.kernel};
      const int64_t count = whole ? std::min(end_of_whole_windows(width), columns.end) - w : 1;
      const Table<Tap>& taps = (whole              ? inner_
                                : widths.begin > 0 ? left_
                                                   : right_)
                                   .of(window_, depths, heights, widths);
      const int64_t source =
          image * image_size + pixel_offset(window_, axes[0].source(d, depths.begin), axes[1].source(h, heights.begin),
                                            width.source(w, widths.begin));
      const int64_t target = (lines.begin * width.out + w) * channels;
      pooling_kernels<T>().max_pool(out_ + target, argmax_ ? argmax_ + target : nullptr,
                                    taps.empty() ? in_ : in_ + source,
                                    {.taps = taps.data(),
                                     .tap_count = std::ssize(taps),
                                     .tap_run = channels == 1 && width.dilation == 1 ? widths.end - widths.begin : 1,
                                     .count = count,
                                     .stride = width.stride,
                                     .channels = channels,
                                     .lines = alike,
                                     .in_pitch = in_pitch,
                                     .out_pitch = width.out * channels});
      w += count;
    }
    return alike;
  }

  T* out_;
  T* argmax_;
  const T* in_;
  const Window& window_;
  TapList left_;
  TapList inner_;
  TapList right_;
};

// A task is some short lines of outputs, or a piece of a long one.
template <class T>
void forward(T* out, T* argmax, const T* in, const Window& window) {
  constexpr int64_t task_elements = 1 << 13;
  const WindowAxis& width = window.axes[2];
  const int64_t lines = window.batch * window.axes[0].out * window.axes[1].out;
  const int64_t pixels = std::max<int64_t>(task_elements / window.channels / width.stride, 1);
  const int64_t piece = std::min(width.out, std::max<int64_t>(pixels, 64));
  const int64_t pieces = ceil_div(width.out, piece);
  const int64_t group = std::clamp<int64_t>(pixels / piece, 1, ceil_div(lines, 8));
  const int64_t cost = group * piece * window.channels * window.taps();
  parallel_for(ceil_div(lines, group) * pieces, cost, [&](int64_t first, int64_t last) {
    LinePooler<T> pooler(out, argmax, in, window);
    for (int64_t task = first; task < last; ++task) {
      int64_t index = task;
      const int64_t column = unravel(index, pieces) * piece;
      pooler.pool({index * group, std::min((index + 1) * group, lines)}, {column, std::min(column + piece, width.out)});
    }
  });
}

template <class T>
void scatter_to_argmax(T* out, const T* grad, const T* argmax, const Window& window) {
  const WindowAxis* axes = window.axes;
  const int64_t channels = window.channels;
  const int64_t inputs = window.input_pixels() * channels;
  const int64_t outputs = window.output_pixels() * channels;
  TapList all;
  const Tap* taps = all.of(window, {0, axes[0].kernel}, {0, axes[1].kernel}, {0, axes[2].kernel}).data();
  parallel_for(window.batch, inputs + 4 * outputs, [&](int64_t first, int64_t last) {
    const int64_t step = axes[2].stride * channels;
    for (int64_t image = first; image < last; ++image) {
      T* to = out + image * inputs;
      std::fill_n(to, inputs, T{0});
      int64_t at = image * outputs;
      const auto add = [&](int64_t start) {
        if (const auto tap = static_cast<int64_t>(argmax[at]); tap >= 0) to[start + taps[tap].offset] += grad[at];
        ++at;
      };
      for (int64_t d = 0; d < axes[0].out; ++d) {
        for (int64_t h = 0; h < axes[1].out; ++h) {
          const int64_t start =
              pixel_offset(window, window_start(axes[0], d), window_start(axes[1], h), window_start(axes[2], 0));
          for (int64_t w = 0; channels == 1 && w < axes[2].out; ++w) add(start + w * step);
          for (int64_t w = 0; channels > 1 && w < axes[2].out; ++w) {
            for (int64_t channel = 0; channel < channels; ++channel) add(start + w * step + channel);
          }
        }
      }
    }
  });
}

void for_each_region(const Window& window, Stencil::Direction direction, FunctionRef<const IndirectRows&> kernel) {
  constexpr int64_t wanted_pixels = 256;
  const Stencil stencil(window, direction, window.channels, window.channels,
                        ceil_div(wanted_pixels, window.output_pixels()));
  stencil.for_each(window.channels * window.taps(), kernel);
}

}  // namespace

void CpuBackend::max_pool(const Array& out, const Array& argmax, const Array& in, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) { forward(out.data<T>(), argmax.data<T>(), in.data<T>(), window); });
}

void CpuBackend::max_pool_backward(const Array& out, const Array& grad, const Array& argmax, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    // Collecting costs a step for each tap and vector, and scattering about two for each element.
    if (window.taps() >= 2 * std::min(window.channels, kernels<T>().lanes))
      return scatter_to_argmax(out.data<T>(), grad.data<T>(), argmax.data<T>(), window);
    for_each_region(window, Stencil::Direction::Backward, [&](const IndirectRows& rows) {
      pooling_kernels<T>().max_pool_backward(out.data<T>(), grad.data<T>(), argmax.data<T>(), rows, window.channels);
    });
  });
}

void CpuBackend::max_pool_gather(const Array& out, const Array& in, const Array& argmax, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_region(window, Stencil::Direction::Forward, [&](const IndirectRows& rows) {
      pooling_kernels<T>().max_pool_gather(out.data<T>(), in.data<T>(), argmax.data<T>(), rows, window.channels);
    });
  });
}

}  // namespace hem::detail::cpu

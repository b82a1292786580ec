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

// A task is a line of outputs along the width, or a piece of a long one. The kernel takes the windows that lie within
// the width all at once, and those at either end one by one.
template <class T>
void forward(T* out, T* argmax, const T* in, const Window& window) {
  constexpr int64_t piece_elements = 1 << 14;
  const WindowAxis* axes = window.axes;
  const WindowAxis& width = axes[2];
  const int64_t channels = window.channels;
  const int64_t piece = std::min(width.out, std::max<int64_t>(piece_elements / channels / width.kernel, 64));
  const int64_t pieces = ceil_div(width.out, piece);
  const int64_t inner_end = (width.map.size + width.map.before - width.span(1)) / width.stride + 1;
  const auto pool = pooling_kernels<T>().max_pool;
  const int64_t lines = window.batch * axes[0].out * axes[1].out;
  parallel_for(lines * pieces, piece * channels * window.taps(), [&](int64_t first, int64_t last) {
    TapList left;
    TapList inner;
    TapList right;
    for (int64_t task = first; task < last; ++task) {
      int64_t line = task;
      const int64_t begin = unravel(line, pieces) * piece;
      const int64_t end = std::min(begin + piece, width.out);
      int64_t image = line;
      const int64_t h = unravel(image, axes[1].out);
      const int64_t d = unravel(image, axes[0].out);
      const Range depths = taps_inside(axes[0], d);
      const Range heights = taps_inside(axes[1], h);
      for (int64_t w = begin; w < end;) {
        const Range widths = taps_inside(width, w);
        const bool whole = widths == Range{0, width.kernel};
        const int64_t count = whole ? std::min(inner_end, end) - w : 1;
        const Table<Tap>& taps = (whole ? inner : widths.begin > 0 ? left : right).of(window, depths, heights, widths);
        const int64_t source = image * window.input_pixels() * channels +
                               pixel_offset(window, axes[0].source(d, depths.begin), axes[1].source(h, heights.begin),
                                            width.source(w, widths.begin));
        const int64_t target = (line * width.out + w) * channels;
        pool(out + target, argmax ? argmax + target : nullptr, taps.empty() ? in : in + source,
             {.taps = taps.data(),
              .tap_count = std::ssize(taps),
              .count = count,
              .stride = width.stride,
              .channels = channels});
        w += count;
      }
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
  const Stencil stencil(window, direction, window.channels, window.channels);
  stencil.for_each(ceil_div(wanted_pixels, window.output_pixels()), window.channels * window.taps(), kernel);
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

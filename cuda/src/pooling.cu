// Max pooling of channels-last (batch, pixels, channels) arrays. In the forward pass, a thread scans one window for one
// Vec of channels. It writes the maxima, and to `argmax` the taps that they were found at, or -1 if the window holds
// only padding. Max-pool backward needs no atomics: a thread takes one Vec of an input pixel, in up to four images,
// visits the windows that cover it, and adds the gradients of those whose argmax points to it. Max-pool gather, the
// adjoint of that, has a thread for each output element, which copies the input that its argmax points to.
// Windows that are few and large, as in global pooling, are the lines of a Sum instead.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/lines.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The sizes of a pixel, an input image and an output image, counted in Vecs.
struct Sizes {
  Sizes(const Window& window, int width)
      : pixel(window.channels / width), input(window.input_pixels() * pixel), output(window.output_pixels() * pixel) {}

  int64_t pixel;
  int64_t input;
  int64_t output;
};

// Whether a later value becomes the maximum. As in PyTorch, the first of equal values wins, but the last NaN.
template <class T>
HEM_PORTABLE bool replaces(T value, T best, T best_tap) {
  return best_tap < 0 || value > best || std::isnan(value);
}

template <class V>
void launch_max_pool(const Gpu& gpu, V* out, V* argmax, const V* in, const Window& window) {
  using T = typename V::Lane;
  const Sizes sizes(window, V::width);
  launch(gpu, window.batch * sizes.output, [=] HEM_PORTABLE(int64_t index) {
    int64_t rest = index;
    const int64_t channel = unravel(rest, sizes.pixel);
    const Pixel pixel = Pixel::of_output(window, rest);
    V best = V::broadcast(-INFINITY);
    V best_tap = V::broadcast(-1);
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t source = pixel.source(tap);
      if (source < 0) continue;
      const V value = in[source * sizes.pixel + channel];
      const auto wins = [&](int lane) { return replaces(value[lane], best[lane], best_tap[lane]); };
      const V new_best = V::from_lanes([&](int lane) { return wins(lane) ? value[lane] : best[lane]; });
      best_tap = V::from_lanes([&](int lane) { return wins(lane) ? static_cast<T>(tap) : best_tap[lane]; });
      best = new_best;
    }
    out[index] = best;
    if (argmax != nullptr) argmax[index] = best_tap;
  });
}

// Its lines are those of an (output pixels, taps, channels) array that is never built.
template <class T>
struct WindowMaximum {
  struct State {
    T value;
    T tap;  // -1 before any value
  };
  struct Values {
    Quad<T> quad;
    bool is_padding;
  };

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE Values load(const Piece& piece) const {
    int64_t output = piece.at;
    const int64_t channel = unravel(output, window.channels);
    const int64_t tap = unravel(output, window.taps());
    const int64_t source = Pixel::of_output(window, output).source(tap);
    if (source < 0) return {{}, true};
    return {load_quad(in + source * window.channels + channel, piece.count), false};
  }
  HEM_DEVICE State term(NoContext /*context*/, const Values& values, int lane, int64_t tap) const {
    return values.is_padding ? start() : State{values.quad[lane], static_cast<T>(tap)};
  }
  HEM_DEVICE State start() const { return {-INFINITY, -1}; }
  HEM_DEVICE State merge(State a, State b) const {
    const State earlier = a.tap < b.tap ? a : b;
    const State later = a.tap < b.tap ? b : a;
    return replaces(later.value, earlier.value, earlier.tap) ? later : earlier;
  }
  HEM_DEVICE void finish(int64_t line, State best) const {
    out[line] = best.value;
    if (argmax != nullptr) argmax[line] = best.tap;
  }

  T* out;
  T* argmax;
  const T* in;
  Window window;
};

template <class T>
void launch_max_pool_gather(const Gpu& gpu, T* out, const T* in, const T* argmax, int64_t count, const Window& window) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t rest = index;
    const int64_t channel = unravel(rest, window.channels);
    const auto tap = static_cast<int64_t>(argmax[index]);
    out[index] = tap < 0 ? 0 : in[Pixel::of_output(window, rest).source(tap) * window.channels + channel];
  });
}

template <class V>
void launch_max_pool_backward(const Gpu& gpu, V* out, const V* grad, const V* argmax, const Window& window) {
  using T = typename V::Lane;
  const Sizes sizes(window, V::width);
  launch_planes<images_per_thread>(
      gpu, window.batch, sizes.input, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, sizes.pixel);
        V sums[images_per_thread] = {};
        Pixel::of_input(window, pixel).for_each_reader<false>([&](int64_t reader, int64_t tap) {
          images.for_each([&](int slot, int64_t image) {
            const V best_tap = argmax[image * sizes.output + reader * sizes.pixel + channel];
            const V upstream = grad[image * sizes.output + reader * sizes.pixel + channel];
            sums[slot] +=
                V::from_lanes([&](int lane) { return best_tap[lane] == static_cast<T>(tap) ? upstream[lane] : 0; });
          });
        });
        images.for_each([&](int slot, int64_t image) { out[image * sizes.input + offset] = sums[slot]; });
      });
}

}  // namespace

void CudaBackend::max_pool(const Array& out, const Array& argmax, const Array& in, const Window& window) {
  if (has_few_long_lines(out.numel(), window.taps())) {
    const GridAcross grid(
        {{.outer = out.numel() / window.channels, .length = window.taps(), .inner = window.channels}});
    return with_real_type(out.dtype, [&]<class T>(T) {
      sum_lines(gpu_, grid, WindowMaximum<T>{out.data<T>(), argmax.data<T>(), in.data<T>(), window});
    });
  }
  with_real_vec(out.dtype, window.channels, {out.data(), argmax.data(), in.data()},
                [&]<class V>(V) { launch_max_pool(gpu_, out.data<V>(), argmax.data<V>(), in.data<V>(), window); });
}

void CudaBackend::max_pool_backward(const Array& out, const Array& grad, const Array& argmax, const Window& window) {
  with_real_vec(out.dtype, window.channels, {out.data(), argmax.data(), grad.data()}, [&]<class V>(V) {
    launch_max_pool_backward(gpu_, out.data<V>(), grad.data<V>(), argmax.data<V>(), window);
  });
}

void CudaBackend::max_pool_gather(const Array& out, const Array& in, const Array& argmax, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    launch_max_pool_gather(gpu_, out.data<T>(), in.data<T>(), argmax.data<T>(), out.numel(), window);
  });
}

}  // namespace hem::detail::cuda

#pragma once

// A network's first layer has few input channels, and its last has few outputs. Call that side of the convolution thin,
// and the other one wide. Either way round, one of the forward pass and the input gradient widens a thin array, and the
// other narrows a wide one. So both kinds of layer share their kernels, which see the weights as (taps, thin, wide),
// and take the wide channels four at a time.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/convolution/small_window.hpp"
#include "cuda/src/quad.hpp"

namespace hem::detail::cuda {

inline constexpr int max_thin_channels = few_channels - 1;

// sums += values * factor
HEM_PORTABLE inline void add_scaled(Quad<float>& sums, Quad<float> values, float factor) {
  sums = Quad<float>::from_lanes([&](int lane) { return std::fma(values[lane], factor, sums[lane]); });
}

inline int pixels_of(const Array& array) { return static_cast<int>(array.numel() / array.shape[0] / array.shape[1]); }

// The array with few channels, which is channels-last or row-major.
struct ThinSide {
  explicit ThinSide(const Array& array)
      : data(array.data<float>()),
        channels(static_cast<int>(array.shape[1])),
        pixels(pixels_of(array)),
        pixel_stride(array.is_contiguous() ? 1 : channels),
        channel_stride(array.is_contiguous() ? pixels : 1) {}

  HEM_PORTABLE int64_t offset(int64_t image, int pixel) const {
    return image * pixels * channels + int64_t{pixel} * pixel_stride;
  }

  // Calls `visit(channel)` for each. The loop is unrolled, so a local array indexed by channel stays in registers.
  template <class Visit>
  HEM_PORTABLE void for_each_channel(const Visit& visit) const {
    HEM_UNROLL
    for (int channel = 0; channel < max_thin_channels; ++channel) {
      if (channel == channels) break;
      visit(channel);
    }
  }

  float* data;
  int channels;
  int pixels;  // of one image
  int pixel_stride;
  int channel_stride;
};

// The other array, which is channels-last. A last quad that reaches past the channels has zeros there.
struct WideSide {
  explicit WideSide(const Array& array)
      : data(array.data<float>()),
        channels(static_cast<int>(array.shape[1])),
        quads(static_cast<int>(quads_in(channels))),
        pixels(pixels_of(array)),
        has_whole_quads(channels % vec_width == 0 && is_vec_aligned(data)) {}

  HEM_PORTABLE int64_t offset(int64_t image, int pixel) const {
    return image * pixels * channels + int64_t{pixel} * channels;
  }

  // Makes a quad of `value(channel)`.
  template <class Value>
  HEM_PORTABLE Quad<float> gather(int quad, const Value& value) const {
    const int first = quad * vec_width;
    return Quad<float>::from_lanes([&](int lane) { return first + lane < channels ? value(first + lane) : 0.0F; });
  }
  HEM_PORTABLE Quad<float> filled(int quad, float fill) const {
    return gather(quad, [&](int) { return fill; });
  }
  // These two take the start of a pixel's channels.
  HEM_PORTABLE Quad<float> load(const float* pixel, int quad) const {
    if (has_whole_quads) return reinterpret_cast<const Quad<float>*>(pixel)[quad];
    const int first = quad * vec_width;
    return load_quad(pixel + first, quad_count(first, channels));
  }
  HEM_PORTABLE void store(float* pixel, int quad, Quad<float> values) const {
    const int first = quad * vec_width;
    store_quad(pixel + first, values, quad_count(first, channels));
  }

  float* data;
  int channels;
  int quads;
  int pixels;  // of one image
  bool has_whole_quads;
};

struct ThinLayer {
  explicit ThinLayer(const ConvolutionCall& call)
      : window(call.conv.window),
        batch(call.conv.window.batch),
        taps(static_cast<int>(call.conv.window.taps())),
        fill(static_cast<float>(call.conv.fill)),
        has_thin_input(call.conv.window.channels < few_channels),
        thin(has_thin_input ? call.input : call.output),
        wide(has_thin_input ? call.output : call.input) {}

  SmallWindow window;
  int64_t batch;
  int taps;
  float fill;
  bool has_thin_input;
  ThinSide thin;
  WideSide wide;
};

void thin_weight_grad(CudaBackend& cuda, const ThinLayer& layer, const Array& out);

}  // namespace hem::detail::cuda

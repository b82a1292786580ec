// Convolution as matrix products on unfolded windows, a few images at a time. Depthwise convolution, whose products
// would be one column wide, has direct kernels.

#include <algorithm>
#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/pixel.hpp"

namespace hem::detail::cuda {
namespace {

// Holds a row of (group, tap, channel) for each output pixel of some images, and frames the three products.
template <class T>
struct Unfolding {
  Unfolding(const Convolution& conv, const Array& like) : conv(conv), width(conv.groups * conv.depth()) {
    constexpr int64_t most_elements = 1 << 26;
    images =
        std::clamp<int64_t>(most_elements / Shape{conv.window.output_pixels(), width}.numel(), 1, conv.window.batch);
    rows = like.like({images, conv.window.output_pixels(), width});
  }

  int64_t images_from(int64_t image) const { return std::min(images, conv.window.batch - image); }
  int64_t pixels_from(int64_t image) const { return images_from(image) * conv.window.output_pixels(); }

  // Column-major, for each group: (depth, pixels), (depth, outputs) and (outputs, pixels).
  Matrices windows(bool transposed) const { return {rows.data(), width, conv.depth(), transposed}; }
  Matrices weights(const Array& taps_first, bool transposed) const {
    return {taps_first.data(), conv.depth(), conv.group_outputs() * conv.depth(), transposed};
  }
  Matrices outputs(const Array& array, int64_t image, bool transposed) const {
    return {array.data<T>() + image * conv.window.output_pixels() * conv.out_channels, conv.out_channels,
            conv.group_outputs(), transposed};
  }

  Convolution conv;
  int64_t width;
  int64_t images;
  Array rows;
};

template <class T>
void unfold(const Gpu& gpu, const Unfolding<T>& unfolding, const T* in, int64_t image) {
  const Convolution conv = unfolding.conv;
  const int64_t channels = conv.group_inputs();
  T* rows = unfolding.rows.template data<T>();
  launch(gpu, unfolding.pixels_from(image) * unfolding.width, [=] HEM_PORTABLE(int64_t index) {
    int64_t pixel = index;
    const int64_t channel = split_off(pixel, channels);
    const int64_t tap = split_off(pixel, conv.window.taps());
    const int64_t group = split_off(pixel, conv.groups);
    const int64_t source = Pixel::of_output(conv.window, image * conv.window.output_pixels() + pixel).source(tap);
    rows[index] =
        source < 0 ? static_cast<T>(conv.fill) : in[source * conv.window.channels + group * channels + channel];
  });
}

// The adjoint of `unfold`, padding included.
template <class T>
void fold_back(const Gpu& gpu, const Unfolding<T>& unfolding, T* out, int64_t image) {
  const Convolution conv = unfolding.conv;
  const int64_t channels = conv.group_inputs();
  const int64_t image_size = conv.window.input_pixels() * conv.window.channels;
  const T* rows = unfolding.rows.template data<T>();
  launch(gpu, unfolding.images_from(image) * image_size, [=] HEM_PORTABLE(int64_t index) {
    int64_t pixel = index;
    const int64_t channel = split_off(pixel, channels);
    const int64_t group = split_off(pixel, conv.groups);
    T sum = 0;
    Pixel::of_input(conv.window, pixel).for_each_reader([&](int64_t reader, int64_t tap) {
      sum += rows[((reader * conv.groups + group) * conv.window.taps() + tap) * channels + channel];
    });
    out[image * image_size + index] = sum;
  });
}

template <class T>
void depthwise(const Gpu& gpu, T* out, const T* in, const T* weight, const T* bias, int64_t count,
               const Convolution& conv, bool adjoint) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t place = index;
    const int64_t channel = split_off(place, conv.groups);
    const T* taps = weight + channel * conv.window.taps();
    T sum = bias != nullptr ? bias[channel] : 0;
    if (adjoint) {
      Pixel::of_input(conv.window, place).for_each_reader([&](int64_t reader, int64_t tap) {
        sum += taps[tap] * in[reader * conv.groups + channel];
      });
    } else {
      const Pixel pixel = Pixel::of_output(conv.window, place);
      for (int64_t tap = 0; tap < conv.window.taps(); ++tap) {
        const int64_t source = pixel.source(tap);
        sum += taps[tap] * (source < 0 ? static_cast<T>(conv.fill) : in[source * conv.groups + channel]);
      }
    }
    out[index] = sum;
  });
}

template <class T>
void depthwise_weight_grad(CudaBackend& cuda, const Array& out, const T* grad, const T* in, const Convolution& conv) {
  const int64_t pixels = conv.window.batch * conv.window.output_pixels();
  const int64_t shares = threads_per_sum(out.numel(), pixels);
  const Array partial = Array::empty({shares, conv.window.taps(), conv.groups}, DType::Float64, out.device());
  auto* sums = partial.data<double>();
  launch(cuda.gpu(), partial.numel(), [=] HEM_PORTABLE(int64_t index) {
    int64_t share = index;
    const int64_t channel = split_off(share, conv.groups);
    const int64_t tap = split_off(share, conv.window.taps());
    double sum = 0;
    for (int64_t pixel = share; pixel < pixels; pixel += shares) {
      const int64_t source = Pixel::of_output(conv.window, pixel).source(tap);
      sum += grad[pixel * conv.groups + channel] *
             (source < 0 ? static_cast<T>(conv.fill) : in[source * conv.groups + channel]);
    }
    sums[index] = sum;
  });
  cuda.reduce(ReduceOp::Sum, out.reshaped({1, conv.groups, conv.window.taps()}), partial.permute({0, 2, 1}));
}

Array taps_first(const Array& weight) { return dense(weight, channels_last(weight.rank())); }

}  // namespace

void CudaBackend::convolve(const Array& out, const Array& in, const Array& weight, const Array& bias,
                           const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) {
    if (conv.is_depthwise())
      return depthwise(gpu_, out.data<T>(), in.data<T>(), weight.data<T>(), bias.data<T>(), out.numel(), conv, false);
    if (bias.defined()) assign(out.permute(channels_last(out.rank())), bias);
    const Array weights = taps_first(weight);
    const Unfolding<T> unfolding(conv, in);
    for (int64_t image = 0; image < conv.window.batch; image += unfolding.images) {
      unfold(gpu_, unfolding, in.data<T>(), image);
      gpu_.gemm({out.dtype, conv.groups, conv.group_outputs(), unfolding.pixels_from(image), conv.depth(),
                 unfolding.weights(weights, true), unfolding.windows(false), unfolding.outputs(out, image, false),
                 bias.defined()});
    }
  });
}

void CudaBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight,
                                      const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) {
    if (conv.is_depthwise())
      return depthwise<T>(gpu_, out.data<T>(), grad.data<T>(), weight.data<T>(), nullptr, out.numel(), conv, true);
    const Array weights = taps_first(weight);
    const Unfolding<T> unfolding(conv, grad);
    for (int64_t image = 0; image < conv.window.batch; image += unfolding.images) {
      gpu_.gemm({out.dtype, conv.groups, conv.depth(), unfolding.pixels_from(image), conv.group_outputs(),
                 unfolding.weights(weights, false), unfolding.outputs(grad, image, false), unfolding.windows(false)});
      fold_back(gpu_, unfolding, out.data<T>(), image);
    }
  });
}

void CudaBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) {
    if (conv.is_depthwise()) return depthwise_weight_grad(*this, out, grad.data<T>(), in.data<T>(), conv);
    const Array sums = out.like(out.shape, channels_last(out.rank()));
    const Unfolding<T> unfolding(conv, in);
    for (int64_t image = 0; image < conv.window.batch; image += unfolding.images) {
      unfold(gpu_, unfolding, in.data<T>(), image);
      gpu_.gemm({out.dtype, conv.groups, conv.depth(), conv.group_outputs(), unfolding.pixels_from(image),
                 unfolding.windows(false), unfolding.outputs(grad, image, true), unfolding.weights(sums, false),
                 image > 0});
    }
    copy(out, sums);
  });
}

}  // namespace hem::detail::cuda

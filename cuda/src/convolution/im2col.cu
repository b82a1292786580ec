// The unfolded windows hold a row of (group, tap, channel) for each output pixel.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// Sizes in Vecs.
struct Sizes {
  Sizes(const Convolution& conv, int width)
      : group(conv.group_inputs() / width),
        pixel(conv.groups * group),
        image(conv.window.input_pixels() * pixel),
        windows(conv.window.output_pixels() * conv.window.taps() * pixel) {}

  int64_t group;
  int64_t pixel;
  int64_t image;
  int64_t windows;
};

template <class V>
void im2col(const Gpu& gpu, V* windows, const V* in, int64_t count, const Convolution& conv) {
  const Sizes sizes(conv, V::width);
  const V fill = V::broadcast(static_cast<typename V::Lane>(conv.fill));
  launch_planes<images_per_thread>(gpu, count, sizes.windows, [=] HEM_PORTABLE(int64_t place, const Images& images) {
    int64_t pixel = place;
    const int64_t channel = unravel(pixel, sizes.group);
    const int64_t tap = unravel(pixel, conv.window.taps());
    const int64_t group = unravel(pixel, conv.groups);
    const int64_t source = Pixel::of_output(conv.window, pixel).source(tap);
    V values[images_per_thread] = {};
    images.for_each([&](int slot, int64_t image) {
      values[slot] = fill;
      if (source >= 0) values[slot] = in[image * sizes.image + source * sizes.pixel + group * sizes.group + channel];
    });
    images.for_each([&](int slot, int64_t image) { windows[image * sizes.windows + place] = values[slot]; });
  });
}

// The adjoint of `im2col`, padding included.
template <class V>
void col2im(const Gpu& gpu, V* out, const V* windows, int64_t count, const Convolution& conv) {
  const Sizes sizes(conv, V::width);
  launch_planes<images_per_thread>(gpu, count, sizes.image, [=] HEM_PORTABLE(int64_t place, const Images& images) {
    int64_t pixel = place;
    const int64_t channel = unravel(pixel, sizes.group);
    const int64_t group = unravel(pixel, conv.groups);
    V sums[images_per_thread] = {};
    Pixel::of_input(conv.window, pixel).for_each_reader([&](int64_t reader, int64_t tap) {
      const int64_t term = ((reader * conv.groups + group) * conv.window.taps() + tap) * sizes.group + channel;
      images.for_each([&](int slot, int64_t image) { sums[slot] += windows[image * sizes.windows + term]; });
    });
    images.for_each([&](int slot, int64_t image) { out[image * sizes.image + place] = sums[slot]; });
  });
}

void convolve_chunk(const Gpu& gpu, const ConvolutionCall& call, const Array& taps_first, int64_t first, int64_t count,
                    const Array& workspace) {
  const Convolution& conv = call.conv;
  const Array input = call.input.slice(0, first, count);
  const int64_t pixels = count * conv.window.output_pixels();
  const int64_t depth = conv.fan_in();
  const int64_t width = conv.group_outputs();
  // Column-major, for each group: (depth, pixels), (depth, width) and (width, pixels).
  const MatrixBatch windows{workspace.data(), conv.groups * depth, depth};
  const MatrixBatch weights{taps_first.data(), depth, width * depth};
  const MatrixBatch outputs{call.output.select(0, first).data(), conv.out_channels, width};
  const GemmConfig config{call.dtype(), conv.groups, hem::cuda::settings().tf32_convolution};

  with_real_vec(call.dtype(), conv.group_inputs(), {input.data()}, [&]<class V>(V) {
    if (call.pass == Pass::InputGrad) {
      gpu.gemm({config, depth, pixels, width, weights, outputs, windows});
      return col2im(gpu, input.data<V>(), workspace.data<V>(), count, conv);
    }
    im2col(gpu, workspace.data<V>(), input.data<V>(), count, conv);
    if (call.pass == Pass::Forward)
      return gpu.gemm({config, width, pixels, depth, weights.transpose(), windows, outputs});
    gpu.gemm({config, depth, width, pixels, windows, outputs.transpose(), weights, first > 0});
  });
}

}  // namespace

void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call) {
  call.with_weights(channels_last(call.weight.rank()), [&](const Array& taps_first) {
    call.for_each_chunk(call.conv.window.output_pixels(), call.conv.groups * call.conv.fan_in(),
                        [&](int64_t first, int64_t count, const Array& workspace) {
                          convolve_chunk(gpu, call, taps_first, first, count, workspace);
                        });
  });
}

}  // namespace hem::detail::cuda

// Convolution as im2col and a GEMM. im2col copies the window of each output pixel, padding included, into a workspace
// of (output pixels, groups, taps, channels of a group), called the columns. One GEMM for each group then multiplies
// them by the (output channels, taps, channels of a group) weights. The weight gradient is the same columns times the
// output gradient. The input gradient runs the other way: a GEMM gives the gradient of the columns, and col2im sums
// that into the input's pixels.
//
// A thread of im2col writes one Vec of channels of the columns, and a thread of col2im one of the input gradient. Each
// does so at the same position in up to four images.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// Sizes counted in Vecs.
struct Sizes {
  Sizes(const Convolution& conv, int width)
      : group(conv.group_inputs() / width),
        pixel(conv.groups * group),
        image(conv.window.input_pixels() * pixel),
        columns(conv.window.output_pixels() * conv.window.taps() * pixel) {}

  int64_t group;    // one group's channels
  int64_t pixel;    // all channels
  int64_t image;    // one input image
  int64_t columns;  // the columns of one image
};

template <class V>
void im2col(const Gpu& gpu, V* columns, const V* in, int64_t image_count, const Convolution& conv) {
  const Sizes sizes(conv, V::width);
  const V fill = V::broadcast(static_cast<typename V::Lane>(conv.fill));
  launch_planes<images_per_thread>(
      gpu, image_count, sizes.columns, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, sizes.group);
        const int64_t tap = unravel(pixel, conv.window.taps());
        const int64_t group = unravel(pixel, conv.groups);
        const int64_t source = Pixel::of_output(conv.window, pixel).source(tap);
        V values[images_per_thread] = {};
        images.for_each([&](int slot, int64_t image) {
          values[slot] = fill;
          if (source >= 0)
            values[slot] = in[image * sizes.image + source * sizes.pixel + group * sizes.group + channel];
        });
        images.for_each([&](int slot, int64_t image) { columns[image * sizes.columns + offset] = values[slot]; });
      });
}

// The adjoint of `im2col`: each input element sums all its copies in the columns, those made by padding included.
template <class V>
void col2im(const Gpu& gpu, V* out, const V* columns, int64_t image_count, const Convolution& conv) {
  const Sizes sizes(conv, V::width);
  launch_planes<images_per_thread>(
      gpu, image_count, sizes.image, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, sizes.group);
        const int64_t group = unravel(pixel, conv.groups);
        V sums[images_per_thread] = {};
        Pixel::of_input(conv.window, pixel).for_each_reader([&](int64_t reader, int64_t tap) {
          const int64_t term = ((reader * conv.groups + group) * conv.window.taps() + tap) * sizes.group + channel;
          images.for_each([&](int slot, int64_t image) { sums[slot] += columns[image * sizes.columns + term]; });
        });
        images.for_each([&](int slot, int64_t image) { out[image * sizes.image + offset] = sums[slot]; });
      });
}

void convolve_chunk(const Gpu& gpu, const ConvolutionCall& call, const Array& weight, int64_t first,
                    int64_t image_count, const Array& workspace) {
  const Convolution& conv = call.conv;
  const Array input = call.input.slice(0, first, image_count);
  const int64_t pixels = image_count * conv.window.output_pixels();
  const int64_t fan_in = conv.fan_in();
  const int64_t filters = conv.group_outputs();
  // For each group, these are column-major (fan_in, pixels), (fan_in, filters) and (filters, pixels).
  const MatrixBatch columns{.data = workspace.data(), .leading_dim = conv.groups * fan_in, .batch_stride = fan_in};
  const MatrixBatch weights{.data = weight.data(), .leading_dim = fan_in, .batch_stride = filters * fan_in};
  const MatrixBatch outputs{
      .data = call.output.select(0, first).data(), .leading_dim = conv.out_channels, .batch_stride = filters};
  const GemmConfig config{
      .dtype = call.dtype(), .batches = conv.groups, .tf32 = hem::cuda::settings().tf32_convolution};

  with_real_vec(call.dtype(), conv.group_inputs(), {input.data()}, [&]<class V>(V) {
    switch (call.pass) {
      case Pass::Forward:
        im2col(gpu, workspace.data<V>(), input.data<V>(), image_count, conv);
        return gpu.gemm({.config = config,
                         .m = filters,
                         .n = pixels,
                         .k = fan_in,
                         .a = weights.transpose(),
                         .b = columns,
                         .c = outputs});
      case Pass::InputGrad:
        gpu.gemm({.config = config, .m = fan_in, .n = pixels, .k = filters, .a = weights, .b = outputs, .c = columns});
        return col2im(gpu, input.data<V>(), workspace.data<V>(), image_count, conv);
      case Pass::WeightGrad:
        im2col(gpu, workspace.data<V>(), input.data<V>(), image_count, conv);
        return gpu.gemm({.config = config,
                         .m = fan_in,
                         .n = filters,
                         .k = pixels,
                         .a = columns,
                         .b = outputs.transpose(),
                         .c = weights,
                         .accumulate = first > 0});
    }
    unhandled("Pass", call.pass);
  });
}

}  // namespace

void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call) {
  call.with_weights(channels_last(call.weight.rank()), [&](const Array& weight) {
    call.for_each_chunk(call.conv.window.output_pixels(), call.conv.groups * call.conv.fan_in(),
                        [&](int64_t first, int64_t image_count, const Array& workspace) {
                          convolve_chunk(gpu, call, weight, first, image_count, workspace);
                        });
  });
}

}  // namespace hem::detail::cuda

// Convolution as im2col and a GEMM. im2col copies the window of each output pixel, padding included, into a workspace
// of (output pixels, groups, taps, channels of a group), called the columns. One GEMM for each group then multiplies
// them by the (output channels, taps, channels of a group) weights. The weight gradient is the same columns times the
// output gradient. The input gradient runs the other way: a GEMM gives the gradient of the columns, and col2im sums
// that into the input's pixels.
//
// The columns are made chunk by chunk, so that they fit the workspace. A 1x1 convolution needs none: the input is its
// own columns.
//
// A thread of im2col writes one Vec of channels of the columns, and a thread of col2im one of the input gradient. Each
// does so at the same position in up to four images.

#include <algorithm>

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

struct Range {
  int64_t first;
  int64_t count;
};

// The same output pixels of some images: all the pixels, unless there is one image.
struct Chunk {
  Range images;
  Range pixels;
};

// Sizes counted in Vecs.
struct Sizes {
  Sizes(const Convolution& conv, const Chunk& chunk, int width)
      : group(conv.group_inputs() / width),
        pixel(conv.groups * group),
        image(conv.window.input_pixels() * pixel),
        columns(chunk.pixels.count * conv.window.taps() * pixel) {}

  int64_t group;    // one group's channels
  int64_t pixel;    // all channels
  int64_t image;    // one input image
  int64_t columns;  // the columns of one image
};

template <class V>
void im2col(const Gpu& gpu, V* columns, const V* in, const Chunk& chunk, const Convolution& conv) {
  const Sizes sizes(conv, chunk, V::width);
  const V fill = V::broadcast(static_cast<typename V::Lane>(conv.fill));
  launch_planes<images_per_thread>(
      gpu, chunk.images.count, sizes.columns, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, sizes.group);
        const int64_t tap = unravel(pixel, conv.window.taps());
        const int64_t group = unravel(pixel, conv.groups);
        const int64_t source = Pixel::of_output(conv.window, chunk.pixels.first + pixel).source(tap);
        V values[images_per_thread] = {};
        images.for_each([&](int slot, int64_t image) {
          values[slot] = fill;
          if (source >= 0)
            values[slot] = in[image * sizes.image + source * sizes.pixel + group * sizes.group + channel];
        });
        images.for_each([&](int slot, int64_t image) { columns[image * sizes.columns + offset] = values[slot]; });
      });
}

// Input pixels among which are all that these output pixels read. It narrows them down along the outermost axis, unless
// a window reaches into the padding there.
Range inputs_under(const Window& window, Range outputs) {
  const WindowAxis& axis = *std::find_if(window.axes, window.axes + 2,
                                         [](const WindowAxis& outer) { return outer.out > 1 || outer.map.size > 1; });
  const int64_t inner_outputs = window.output_pixels() / axis.out;
  const int64_t inner_inputs = window.input_pixels() / axis.map.size;
  const int64_t begin = outputs.first / inner_outputs * axis.stride;
  const int64_t end = axis.span(ceil_div(outputs.first + outputs.count, inner_outputs));
  if (begin < axis.map.interior_begin() || end > axis.map.interior_end()) return {0, window.input_pixels()};
  return {(begin - axis.map.before) * inner_inputs, (end - begin) * inner_inputs};
}

// The adjoint of `im2col`: each input element sums all its copies in the columns, those made by padding included. An
// image's first chunk writes all of it, and any others add to that.
template <class V>
void col2im(const Gpu& gpu, V* out, const V* columns, const Chunk& chunk, const Convolution& conv) {
  const Sizes sizes(conv, chunk, V::width);
  const bool adds = chunk.pixels.first > 0;
  const Range inputs = adds ? inputs_under(conv.window, chunk.pixels) : Range{0, conv.window.input_pixels()};
  launch_planes<images_per_thread>(
      gpu, chunk.images.count, inputs.count * sizes.pixel, [=] HEM_PORTABLE(int64_t place, const Images& images) {
        const int64_t offset = inputs.first * sizes.pixel + place;
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, sizes.group);
        const int64_t group = unravel(pixel, conv.groups);
        V sums[images_per_thread] = {};
        if (adds) sums[0] = out[offset];
        Pixel::of_input(conv.window, pixel).for_each_reader([&](int64_t reader, int64_t tap) {
          const int64_t row = reader - chunk.pixels.first;
          if (row < 0 || row >= chunk.pixels.count) return;
          const int64_t term = ((row * conv.groups + group) * conv.window.taps() + tap) * sizes.group + channel;
          images.for_each([&](int slot, int64_t image) { sums[slot] += columns[image * sizes.columns + term]; });
        });
        images.for_each([&](int slot, int64_t image) { out[image * sizes.image + offset] = sums[slot]; });
      });
}

// The pass as one product for each group, on the columns of a range of the batch's output pixels.
void multiply(const Gpu& gpu, const ConvolutionCall& call, const Array& workspace, Range range) {
  const Convolution& conv = call.conv;
  const int64_t pixels = range.count;
  const int64_t fan_in = conv.fan_in();
  const int64_t filters = conv.group_outputs();
  std::byte* first_output = call.output.data() + range.first * conv.out_channels * element_size(call.dtype());
  // For each group, these are column-major (fan_in, pixels), (fan_in, filters) and (filters, pixels).
  const MatrixBatch columns{.data = workspace.data(), .leading_dim = conv.groups * fan_in, .batch_stride = fan_in};
  const MatrixBatch weights{.data = call.weight.data(), .leading_dim = fan_in, .batch_stride = filters * fan_in};
  const MatrixBatch outputs{.data = first_output, .leading_dim = conv.out_channels, .batch_stride = filters};
  const GemmConfig config{
      .dtype = call.dtype(), .batches = conv.groups, .tf32 = hem::cuda::settings().tf32_convolution};
  switch (call.pass) {
    case Pass::Forward:
      return gpu.gemm({.config = config,
                       .m = filters,
                       .n = pixels,
                       .k = fan_in,
                       .a = weights.transpose(),
                       .b = columns,
                       .c = outputs});
    case Pass::InputGrad:
      return gpu.gemm(
          {.config = config, .m = fan_in, .n = pixels, .k = filters, .a = weights, .b = outputs, .c = columns});
    case Pass::WeightGrad:
      return gpu.gemm({.config = config,
                       .m = fan_in,
                       .n = filters,
                       .k = pixels,
                       .a = columns,
                       .b = outputs.transpose(),
                       .c = weights,
                       .accumulate = range.first > 0});
  }
  unhandled("Pass", call.pass);
}

void convolve_chunk(const Gpu& gpu, const ConvolutionCall& call, const Chunk& chunk, const Array& workspace) {
  const Convolution& conv = call.conv;
  const Array input = call.input.select(0, chunk.images.first);
  const bool writes_input = call.pass == Pass::InputGrad;
  with_real_vec(call.dtype(), conv.group_inputs(), {input.data()}, [&]<class V>(V) {
    if (!writes_input) im2col(gpu, workspace.data<V>(), input.data<V>(), chunk, conv);
    multiply(gpu, call, workspace,
             {.first = chunk.images.first * conv.window.output_pixels() + chunk.pixels.first,
              .count = chunk.images.count * chunk.pixels.count});
    if (writes_input) col2im(gpu, input.data<V>(), workspace.data<V>(), chunk, conv);
  });
}

void convolve_in_chunks(const Gpu& gpu, const ConvolutionCall& call) {
  const int64_t batch = call.conv.window.batch;
  const int64_t image_pixels = call.conv.window.output_pixels();
  const int64_t pixel_columns = call.conv.groups * call.conv.fan_in();
  const int64_t fitting = greater<int64_t>(max_workspace_bytes / element_size(call.dtype()) / pixel_columns, 1);
  const int64_t images = std::clamp<int64_t>(fitting / image_pixels, 1, batch);
  const int64_t pixels = lesser(fitting, image_pixels);
  const Array workspace = call.input.empty_like({images, pixels, pixel_columns});
  for (int64_t image = 0; image < batch; image += images) {
    for (int64_t pixel = 0; pixel < image_pixels; pixel += pixels) {
      convolve_chunk(
          gpu, call,
          {.images = {image, lesser(images, batch - image)}, .pixels = {pixel, lesser(pixels, image_pixels - pixel)}},
          workspace);
    }
  }
}

bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.map.is_identity() && axis.out == axis.map.size;
}

}  // namespace

void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call) {
  const int64_t pixels = call.conv.window.batch * call.conv.window.output_pixels();
  if (pixels <= INT32_MAX && std::ranges::all_of(call.conv.window.axes, is_pointwise)) {
    multiply(gpu, call, call.input, {0, pixels});
  } else {
    convolve_in_chunks(gpu, call);
  }
  apply_epilogue(gpu, call);
}

}  // namespace hem::detail::cuda

// Convolution as kn2row: a GEMM first, then a shift-and-add. Each tap is treated as a 1x1 convolution, so one GEMM of
// the (input pixels, channels) input with the (taps, output channels, channels) weights gives a workspace of (input
// pixels, taps, output channels) terms. shift_add then sums, for each output element, the term of the input pixel under
// each tap. The padding is applied in that step. Both gradients start with shift_add_backward, which turns the output
// gradient into the gradient of the terms, and end with a GEMM.
//
// A thread of either kernel writes one element, at the same position in up to four images.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void shift_add(const Gpu& gpu, T* out, const T* terms, int64_t image_count, const Window& window,
               int64_t out_channels) {
  const int64_t image_size = window.output_pixels() * out_channels;
  const int64_t terms_size = window.input_pixels() * window.taps() * out_channels;
  launch_planes<images_per_thread>(
      gpu, image_count, image_size, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t index = offset;
        const int64_t channel = unravel(index, out_channels);
        const Pixel pixel = Pixel::of_output(window, index);
        T sums[images_per_thread] = {};
        for (int64_t tap = 0; tap < window.taps(); ++tap) {
          const int64_t source = pixel.source(tap);
          if (source < 0) continue;
          const int64_t term = (source * window.taps() + tap) * out_channels + channel;
          images.for_each([&](int slot, int64_t image) { sums[slot] += terms[image * terms_size + term]; });
        }
        images.for_each([&](int slot, int64_t image) { out[image * image_size + offset] = sums[slot]; });
      });
}

// The adjoint of `shift_add`: each term sums the gradients of the outputs that it was added to.
template <class T>
void shift_add_backward(const Gpu& gpu, T* terms, const T* grad, int64_t image_count, const Window& window,
                        int64_t out_channels) {
  const int64_t image_size = window.output_pixels() * out_channels;
  const int64_t terms_size = window.input_pixels() * window.taps() * out_channels;
  launch_planes<images_per_thread>(
      gpu, image_count, terms_size, [=] HEM_PORTABLE(int64_t offset, const Images& images) {
        int64_t pixel = offset;
        const int64_t channel = unravel(pixel, out_channels);
        const int64_t tap = unravel(pixel, window.taps());
        T sums[images_per_thread] = {};
        Pixel::of_input(window, pixel).for_each_reader_at(tap, [&](int64_t reader) {
          images.for_each([&](int slot, int64_t image) {
            sums[slot] += grad[image * image_size + reader * out_channels + channel];
          });
        });
        images.for_each([&](int slot, int64_t image) { terms[image * terms_size + offset] = sums[slot]; });
      });
}

void convolve_chunk(const Gpu& gpu, const ConvolutionCall& call, const Array& weight, int64_t first,
                    int64_t image_count, const Array& workspace) {
  const Window& window = call.conv.window;
  const int64_t out_channels = call.conv.out_channels;
  const int64_t pixels = image_count * window.input_pixels();
  const int64_t pixel_terms = window.taps() * out_channels;
  const Array output = call.output.select(0, first);
  // These are column-major (channels, pixels), (channels, pixel_terms) and (pixel_terms, pixels).
  const MatrixBatch inputs{.data = call.input.select(0, first).data(), .leading_dim = window.channels};
  const MatrixBatch weights{.data = weight.data(), .leading_dim = window.channels};
  const MatrixBatch terms{.data = workspace.data(), .leading_dim = pixel_terms};
  const GemmConfig config{.dtype = call.dtype(), .batches = 1, .tf32 = hem::cuda::settings().tf32_convolution};

  with_real_type(call.dtype(), [&]<class T>(T) {
    switch (call.pass) {
      case Pass::Forward:
        gpu.gemm({.config = config,
                  .m = pixel_terms,
                  .n = pixels,
                  .k = window.channels,
                  .a = weights.transpose(),
                  .b = inputs,
                  .c = terms});
        return shift_add(gpu, output.data<T>(), workspace.data<T>(), image_count, window, out_channels);
      case Pass::InputGrad:
        shift_add_backward(gpu, workspace.data<T>(), output.data<T>(), image_count, window, out_channels);
        return gpu.gemm({.config = config,
                         .m = window.channels,
                         .n = pixels,
                         .k = pixel_terms,
                         .a = weights,
                         .b = terms,
                         .c = inputs});
      case Pass::WeightGrad:
        shift_add_backward(gpu, workspace.data<T>(), output.data<T>(), image_count, window, out_channels);
        return gpu.gemm({.config = config,
                         .m = window.channels,
                         .n = pixel_terms,
                         .k = pixels,
                         .a = inputs,
                         .b = terms.transpose(),
                         .c = weights,
                         .accumulate = first > 0});
    }
    unhandled("Pass", call.pass);
  });
}

}  // namespace

void convolve_kn2row(const Gpu& gpu, const ConvolutionCall& call) {
  Shape taps_outputs_inputs = row_major(call.weight.rank());
  std::rotate(taps_outputs_inputs.begin(), taps_outputs_inputs.begin() + 2, taps_outputs_inputs.end());
  call.with_weights(taps_outputs_inputs, [&](const Array& weight) {
    call.for_each_chunk(call.conv.window.input_pixels(), call.conv.window.taps() * call.conv.out_channels,
                        [&](int64_t first, int64_t image_count, const Array& workspace) {
                          convolve_chunk(gpu, call, weight, first, image_count, workspace);
                        });
  });
}

}  // namespace hem::detail::cuda

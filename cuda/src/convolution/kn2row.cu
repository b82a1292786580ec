// One matrix product gives each input pixel a row of (tap, output): its term in every sum that it is part of.
// Each output then gathers its terms through the padding.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void shift_add(const Gpu& gpu, T* out, const T* terms, int64_t count, const Window& window, int64_t outputs) {
  const int64_t image_size = window.output_pixels() * outputs;
  const int64_t terms_size = window.input_pixels() * window.taps() * outputs;
  launch_planes<images_per_thread>(gpu, count, image_size, [=] HEM_PORTABLE(int64_t place, const Images& images) {
    int64_t index = place;
    const int64_t output = unravel(index, outputs);
    const Pixel pixel = Pixel::of_output(window, index);
    T sums[images_per_thread] = {};
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t source = pixel.source(tap);
      if (source < 0) continue;
      const int64_t term = (source * window.taps() + tap) * outputs + output;
      images.for_each([&](int slot, int64_t image) { sums[slot] += terms[image * terms_size + term]; });
    }
    images.for_each([&](int slot, int64_t image) { out[image * image_size + place] = sums[slot]; });
  });
}

// The adjoint of `gather`.
template <class T>
void shift_add_backward(const Gpu& gpu, T* terms, const T* grad, int64_t count, const Window& window, int64_t outputs) {
  const int64_t image_size = window.output_pixels() * outputs;
  const int64_t terms_size = window.input_pixels() * window.taps() * outputs;
  launch_planes<images_per_thread>(gpu, count, terms_size, [=] HEM_PORTABLE(int64_t place, const Images& images) {
    int64_t pixel = place;
    const int64_t output = unravel(pixel, outputs);
    const int64_t tap = unravel(pixel, window.taps());
    T sums[images_per_thread] = {};
    Pixel::of_input(window, pixel).for_each_reader_at(tap, [&](int64_t reader) {
      images.for_each(
          [&](int slot, int64_t image) { sums[slot] += grad[image * image_size + reader * outputs + output]; });
    });
    images.for_each([&](int slot, int64_t image) { terms[image * terms_size + place] = sums[slot]; });
  });
}

void convolve_chunk(const Gpu& gpu, const ConvolutionCall& call, const Array& by_tap, int64_t first, int64_t count,
                    const Array& workspace) {
  const Window& window = call.conv.window;
  const int64_t outputs = call.conv.out_channels;
  const int64_t pixels = count * window.input_pixels();
  const int64_t width = window.taps() * outputs;
  const Array output = call.output.select(0, first);
  // Column-major: (channels, pixels), (channels, width) and (width, pixels).
  const MatrixBatch inputs{call.input.select(0, first).data(), window.channels, 0};
  const MatrixBatch weights{by_tap.data(), window.channels, 0};
  const MatrixBatch terms{workspace.data(), width, 0};
  const GemmConfig config{call.dtype(), 1, hem::cuda::settings().tf32_convolution};

  with_real_type(call.dtype(), [&]<class T>(T) {
    if (call.pass == Pass::Forward) {
      gpu.gemm({config, width, pixels, window.channels, weights.transpose(), inputs, terms});
      return shift_add(gpu, output.data<T>(), workspace.data<T>(), count, window, outputs);
    }
    shift_add_backward(gpu, workspace.data<T>(), output.data<T>(), count, window, outputs);
    if (call.pass == Pass::InputGrad) return gpu.gemm({config, window.channels, pixels, width, weights, terms, inputs});
    gpu.gemm({config, window.channels, width, pixels, inputs, terms.transpose(), weights, first > 0});
  });
}

}  // namespace

void convolve_kn2row(const Gpu& gpu, const ConvolutionCall& call) {
  Shape taps_outputs_inputs = row_major(call.weight.rank());
  std::rotate(taps_outputs_inputs.begin(), taps_outputs_inputs.begin() + 2, taps_outputs_inputs.end());
  call.with_weights(taps_outputs_inputs, [&](const Array& by_tap) {
    call.for_each_chunk(call.conv.window.input_pixels(), call.conv.window.taps() * call.conv.out_channels,
                        [&](int64_t first, int64_t count, const Array& workspace) {
                          convolve_chunk(gpu, call, by_tap, first, count, workspace);
                        });
  });
}

}  // namespace hem::detail::cuda

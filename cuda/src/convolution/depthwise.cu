// Direct kernels, since the matrix products would be one column wide.

#include <launch.hpp>

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/pixel.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void slide(const Gpu& gpu, T* out, const T* in, const T* weight, int64_t count, const Convolution& conv, bool adjoint) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t place = index;
    const int64_t channel = unravel(place, conv.groups);
    const T* taps = weight + channel * conv.window.taps();
    T sum = 0;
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
void weight_grad(CudaBackend& cuda, const Array& out, const T* grad, const T* in, const Convolution& conv) {
  const int64_t pixels = conv.window.batch * conv.window.output_pixels();
  const int64_t splits = split_count(out.numel(), pixels);
  const Array partial = Array::empty({splits, conv.window.taps(), conv.groups}, DType::Float64, out.device());
  auto* sums = partial.data<double>();
  launch(cuda.gpu(), partial.numel(), [=] HEM_PORTABLE(int64_t index) {
    int64_t split = index;
    const int64_t channel = unravel(split, conv.groups);
    const int64_t tap = unravel(split, conv.window.taps());
    double sum = 0;
    for (int64_t pixel = split; pixel < pixels; pixel += splits) {
      const int64_t source = Pixel::of_output(conv.window, pixel).source(tap);
      sum += grad[pixel * conv.groups + channel] *
             (source < 0 ? static_cast<T>(conv.fill) : in[source * conv.groups + channel]);
    }
    sums[index] = sum;
  });
  cuda.reduce(ReduceOp::Sum, out.reshaped({1, conv.groups, conv.window.taps()}), partial.permute({0, 2, 1}));
}

}  // namespace

void convolve_depthwise(CudaBackend& cuda, const ConvolutionCall& call) {
  with_real_type(call.dtype(), [&]<class T>(T) {
    T* input = call.input.data<T>();
    T* output = call.output.data<T>();
    if (call.pass == Pass::WeightGrad) return weight_grad<T>(cuda, call.weight, output, input, call.conv);
    const bool adjoint = call.pass == Pass::InputGrad;
    slide<T>(cuda.gpu(), adjoint ? input : output, adjoint ? output : input, call.weight.data<T>(),
             call.result().numel(), call.conv, adjoint);
  });
}

}  // namespace hem::detail::cuda

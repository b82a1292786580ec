// Depthwise convolution: each channel of the (batch, pixels, channels) input has its own filter in the (channels, taps)
// weights. As a GEMM each group would be one column wide, so these are direct kernels. In the forward pass a thread
// sums over the taps for one output element. For the input gradient, a thread sums over all the outputs that read one
// input element. A weight's gradient is a sum over every output pixel of the batch, so it is split among several
// threads, and a reduction adds their partial sums.

#include <launch.hpp>

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/convolution/finish.hpp"
#include "cuda/src/occupancy.hpp"
#include "cuda/src/pixel.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void depthwise_forward(const Gpu& gpu, T* out, const T* in, const T* weight, int64_t count, const Convolution& conv,
                       const Finish<T>& finish) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t pixel = index;
    const int64_t channel = unravel(pixel, conv.groups);
    const T* filter = weight + channel * conv.window.taps();
    T sum = 0;
    Pixel::of_output(conv.window, pixel).for_each_source([&](int64_t source, int64_t tap) {
      sum = std::fma(filter[tap], source < 0 ? static_cast<T>(conv.fill) : in[source * conv.groups + channel], sum);
    });
    out[index] = finish(sum, channel, index);
  });
}

template <class T>
void depthwise_input_grad(const Gpu& gpu, T* out, const T* grad, const T* weight, int64_t count,
                          const Convolution& conv, const Finish<T>& finish) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t pixel = index;
    const int64_t channel = unravel(pixel, conv.groups);
    const T* filter = weight + channel * conv.window.taps();
    T sum = 0;
    Pixel::of_input(conv.window, pixel).for_each_reader([&](int64_t reader, int64_t tap) {
      sum = std::fma(filter[tap], grad[reader * conv.groups + channel], sum);
    });
    out[index] = finish(sum, channel, index);
  });
}

template <class T>
void depthwise_weight_grad(CudaBackend& cuda, const Array& out, const T* grad, const T* in, const Convolution& conv) {
  const int64_t pixels = conv.window.batch * conv.window.output_pixels();
  constexpr int64_t min_terms = 16;
  const int64_t splits = lesser(ceil_div(filling_threads, out.numel()), ceil_div(pixels, min_terms));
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
    const T* weight = call.weight.data<T>();
    const Finish<T> finish(call.epilogue);
    switch (call.pass) {
      case Pass::Forward:
        return depthwise_forward<T>(cuda.gpu(), output, input, weight, call.output.numel(), call.conv, finish);
      case Pass::InputGrad:
        return depthwise_input_grad<T>(cuda.gpu(), input, output, weight, call.input.numel(), call.conv, finish);
      case Pass::WeightGrad:
        return depthwise_weight_grad<T>(cuda, call.weight, output, input, call.conv);
    }
    unhandled("Pass", call.pass);
  });
}

}  // namespace hem::detail::cuda

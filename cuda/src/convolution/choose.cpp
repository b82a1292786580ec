#include "cuda/src/convolution/algorithms.hpp"

namespace hem::detail::cuda {
namespace {

// Tensor cores take channels eight at a time. With fewer, our own methods need little workspace, and pad for nothing.
constexpr int64_t few_channels = 8;

void run(CudaBackend& cuda, const ConvolutionCall& call) {
  const Convolution& conv = call.conv;
  if (conv.is_depthwise()) return convolve_depthwise(cuda, call);
  if (conv.groups == 1 && conv.fill == 0 && conv.out_channels < few_channels &&
      conv.window.input_pixels() * conv.out_channels < conv.window.output_pixels() * conv.window.channels)
    return convolve_kn2row(cuda.gpu(), call);
  const bool asks_cudnn = hem::cuda::has_cudnn() && hem::cuda::settings().cudnn && conv.group_inputs() >= few_channels;
  if (!asks_cudnn) return convolve_im2col(cuda.gpu(), call);
  if (convolve_with_cudnn(cuda, call)) return;
  const ProfileScope scope("declined by cuDNN", call.weight.shape);
  convolve_im2col(cuda.gpu(), call);
}

}  // namespace

void CudaBackend::convolve(const Array& out, const Array& in, const Array& weight, const Array& bias,
                           const Convolution& conv) {
  run(*this, {Pass::Forward, conv, in, weight, out});
  if (!bias.defined()) return;
  const Array pixels = out.permute(channels_last(out.rank()));
  map(MapOp::Add, out.dtype, pixels, {pixels, bias});
}

void CudaBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight,
                                      const Convolution& conv) {
  run(*this, {Pass::InputGrad, conv, out, weight, grad});
}

void CudaBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  run(*this, {Pass::WeightGrad, conv, in, out, grad});
}

}  // namespace hem::detail::cuda

// Picks the algorithm for a convolution, from its geometry and the settings. Depthwise convolutions have direct
// kernels. One with few output channels goes to kn2row if that needs a smaller workspace than im2col. cuDNN, where it
// is available and switched on, gets those with enough input channels in each group. im2col takes the rest, and
// whatever cuDNN declines. No algorithm adds the bias: that is an elementwise launch afterwards.

#include "cuda/src/convolution/algorithms.hpp"

namespace hem::detail::cuda {
namespace {

// Tensor cores take channels eight at a time. With fewer channels than that, hem's own algorithms are preferred to
// cuDNN: their workspace is small, and they read through any padding without a padded copy.
constexpr int64_t few_channels = 8;

void choose_and_run(CudaBackend& cuda, const ConvolutionCall& call) {
  const Convolution& conv = call.conv;
  if (conv.is_depthwise()) return convolve_depthwise(cuda, call);
  if (conv.groups == 1 && conv.fill == 0 && conv.out_channels < few_channels &&
      conv.window.input_pixels() * conv.out_channels < conv.window.output_pixels() * conv.window.channels)
    return convolve_kn2row(cuda.gpu(), call);
  const bool tries_cudnn = hem::cuda::has_cudnn() && hem::cuda::settings().cudnn && conv.group_inputs() >= few_channels;
  if (!tries_cudnn) return convolve_im2col(cuda.gpu(), call);
  if (convolve_with_cudnn(cuda, call)) return;
  const ProfileScope scope("declined by cuDNN", call.weight.shape);
  convolve_im2col(cuda.gpu(), call);
}

void finish(CudaBackend& cuda, const Array& out, const Epilogue& epilogue) {
  const Array pixels = out.permute(channels_last(out.rank()));
  if (epilogue.bias.defined()) cuda.map(MapOp::Add, out.dtype, pixels, {pixels, epilogue.bias});
  if (epilogue.residual.defined()) cuda.map(MapOp::Add, out.dtype, out, {out, epilogue.residual});
  if (epilogue.activation) activate(out, *epilogue.activation);
}

}  // namespace

void CudaBackend::convolve(const Array& out, const Array& in, const Array& weight, const Convolution& conv,
                           const Epilogue& epilogue) {
  choose_and_run(*this, {.pass = Pass::Forward, .conv = conv, .input = in, .weight = weight, .output = out});
  finish(*this, out, epilogue);
}

void CudaBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv,
                                      const Epilogue& epilogue) {
  choose_and_run(*this, {.pass = Pass::InputGrad, .conv = conv, .input = out, .weight = weight, .output = grad});
  finish(*this, out, epilogue);
}

void CudaBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  choose_and_run(*this, {.pass = Pass::WeightGrad, .conv = conv, .input = in, .weight = out, .output = grad});
}

}  // namespace hem::detail::cuda

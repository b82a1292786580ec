// Picks the algorithm for a convolution, from its geometry and the settings. Depthwise convolutions have direct
// kernels, and so have the thin ones at the two ends of a network. cuDNN, where it is available and switched on, gets
// those with enough input channels in each group. im2col takes the rest, and whatever cuDNN declines.

#include "cuda/src/convolution/algorithms.hpp"

namespace hem::detail::cuda {
namespace {

void choose_and_run(CudaBackend& cuda, ConvolutionCall call) {
  const Convolution& conv = call.conv;
  // Float64 is not for cuDNN: PyTorch, its largest user, never gives it that dtype channels-last.
  const bool is_float = call.dtype() == DType::Float32;
  const bool takes_thin = is_float && is_thin(conv);
  const bool has_few_inputs = conv.group_inputs() < few_channels;
  const Shape layout = channels_last(call.input.rank());
  if (!takes_thin || !has_few_inputs) call.input = dense(call.input, layout);
  if (call.pass != Pass::WeightGrad) call.weight = dense(call.weight, layout);
  if (takes_thin) return convolve_thin(cuda, call);
  if (conv.is_depthwise()) return convolve_depthwise(cuda, call);
  const bool tries_cudnn = is_float && !has_few_inputs && is_cudnn_linked() && hem::cuda::settings().cudnn;
  if (!tries_cudnn) return convolve_im2col(cuda.gpu(), call);
  if (convolve_with_cudnn(cuda, call)) return;
  const ProfileScope scope("declined by cuDNN", call.weight.shape);
  convolve_im2col(cuda.gpu(), call);
}

}  // namespace

void CudaBackend::convolve(const Array& out, const Array& in, const Array& weight, const Convolution& conv,
                           const Epilogue& epilogue) {
  choose_and_run(
      *this, {.pass = Pass::Forward, .conv = conv, .input = in, .weight = weight, .output = out, .epilogue = epilogue});
}

void CudaBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv,
                                      const Epilogue& epilogue) {
  choose_and_run(
      *this,
      {.pass = Pass::InputGrad, .conv = conv, .input = out, .weight = weight, .output = grad, .epilogue = epilogue});
}

void CudaBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  choose_and_run(*this, {.pass = Pass::WeightGrad, .conv = conv, .input = in, .weight = out, .output = grad});
}

}  // namespace hem::detail::cuda

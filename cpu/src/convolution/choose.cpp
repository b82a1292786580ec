// Chooses a convolution's algorithm from its shape and dtype, by the same rule for all three passes. Depthwise
// convolution has its own kernels, Winograd takes the 3x3 filters where it saves work, and implicit GEMM takes the
// rest.

#include "cpu/src/convolution/depthwise.hpp"
#include "cpu/src/convolution/implicit_gemm.hpp"
#include "cpu/src/convolution/winograd.hpp"
#include "cpu/src/cpu_backend.hpp"

namespace hem::detail::cpu {

void CpuBackend::convolve(const Array& out, const Array& in, const Array& weight, const Array& bias,
                          const Convolution& conv) {
  if (conv.is_depthwise()) return depthwise_forward(out, in, weight, bias, conv);
  if (suits_winograd(conv, out.dtype)) return winograd_forward(out, in, weight, bias, conv);
  implicit_gemm_forward(out, in, weight, bias, conv);
}

void CpuBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight,
                                     const Convolution& conv) {
  if (conv.is_depthwise()) return depthwise_input_grad(out, grad, weight, conv);
  if (suits_winograd(conv, out.dtype)) return winograd_input_grad(out, grad, weight, conv);
  implicit_gemm_input_grad(out, grad, weight, conv);
}

void CpuBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  if (conv.is_depthwise()) return depthwise_weight_grad(out, grad, in, conv);
  if (suits_winograd(conv, out.dtype)) return winograd_weight_grad(out, grad, in, conv);
  implicit_gemm_weight_grad(out, grad, in, conv);
}

}  // namespace hem::detail::cpu

#pragma once

// Convolution of any shape as an implicit GEMM. Activations are channels-last, (batch, depth, height, width, channels),
// and weights are (output channels, input channels of a group, taps). For each group, each pass is one matrix product:
//
//   pass              M                       N                 K
//   forward           output pixels           output channels   taps x input channels
//   input gradient    input pixels            input channels    taps x output channels
//   weight gradient   taps x input channels   output channels   output pixels
//
// A would be an im2col matrix, but is never built: the micro-kernel reads it from the image through a table of offsets
// (see Gemm in simd/kernels.hpp).

#include "framework/src/array.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

void implicit_gemm_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                           const Convolution& conv);
void implicit_gemm_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void implicit_gemm_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

#pragma once

// Depthwise convolution, where each group has one input and one output channel. There is no sum over channels to make a
// GEMM of, so the vectors run along the channels of a pixel, with the weights transposed to (taps, channels). The
// forward pass and the weight gradient read the input through Staging, and the input gradient reads the output's
// gradient through a Stencil.

#include "framework/src/array.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

void depthwise_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                       const Convolution& conv);
void depthwise_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void depthwise_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

#pragma once

#include "framework/src/array.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

void implicit_gemm_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                           const Convolution& conv);
void implicit_gemm_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void implicit_gemm_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

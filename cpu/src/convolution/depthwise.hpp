#pragma once

#include "framework/src/array.hpp"
#include "framework/src/kernels/window.hpp"

namespace hem::detail::cpu {

// Convolution with one channel in each group, where the vectors run across the groups.
void depthwise_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                       const Convolution& conv);
void depthwise_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void depthwise_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

#pragma once

#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

// Convolution of float32 with a kernel of 3x3 on its last two axes, in a quarter of the multiplications. Tiles of 6x6
// inputs and the weights are transformed into 36 planes, each plane is one matrix product, and the results transform
// back into tiles of 4x4 outputs. Both gradients are the adjoints of those steps, so every padding mode costs the same.
// Float64 is left to the direct sums, since it serves as a reference.

bool suits_winograd(const Convolution& conv, DType dtype);

void winograd_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                      const Convolution& conv);
void winograd_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void winograd_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

#pragma once

// Winograd's F(4x4, 3x3), for float32 filters that are 3x3 with stride 1 on the last two axes. A 6x6 input tile d and a
// filter g give the 4x4 output tile A^T [(G g G^T) . (B^T d B)] A, in 36 multiplications instead of 144. Summed over
// the channels, each of the 36 elementwise products becomes a GEMM: (tiles, input channels) times (input channels,
// output channels). In 3d, the taps of the depth are summed directly, as part of K.
//
// Both gradients are the transposes of those steps. Tiles find their pixels through the padding map, so every padding
// mode costs the same. Float64 is left to implicit GEMM, whose direct sums serve as a reference.

#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

bool suits_winograd(const Convolution& conv, DType dtype);

void winograd_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                      const Convolution& conv);
void winograd_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv);
void winograd_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv);

}  // namespace hem::detail::cpu

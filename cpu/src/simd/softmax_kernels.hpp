#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

struct SoftmaxKernels {};

}  // namespace hem::detail::cpu

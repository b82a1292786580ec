#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

struct ResamplingKernels {};

}  // namespace hem::detail::cpu

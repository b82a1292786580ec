#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

struct RandomKernels {};

}  // namespace hem::detail::cpu

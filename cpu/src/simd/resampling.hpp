#pragma once

#include "cpu/src/simd/resampling_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

inline constexpr ResamplingKernels resampling_table{};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

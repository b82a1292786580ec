#pragma once

#include "cpu/src/simd/softmax_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

inline constexpr SoftmaxKernels softmax_table{};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

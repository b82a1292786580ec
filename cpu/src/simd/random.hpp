#pragma once

#include "cpu/src/simd/random_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

inline constexpr RandomKernels random_table{};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

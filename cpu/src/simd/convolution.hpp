#pragma once

#include "cpu/src/simd/depthwise.hpp"
#include "cpu/src/simd/gemm.hpp"
#include "cpu/src/simd/narrow_gemm.hpp"
#include "cpu/src/simd/winograd.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T>
inline constexpr RealKernels<T> real_convolution_table{
    .lanes = lanes<T>,
    .panel_width = panel_width<T>,
    .micro_tile_rows = micro_tile_rows,
    .gemm = gemm<T>,
    .pack = pack<T>,
    .narrow_gemm = narrow_gemm<T>,
    .narrow_weight_grad = narrow_weight_grad<T>,
    .transpose = transpose<T>,
    .depthwise = depthwise<T>,
    .depthwise_weight_grad = depthwise_weight_grad<T>,
};

inline constexpr ConvolutionKernels convolution_table{
    .real = {real_convolution_table<float>, real_convolution_table<double>},
    .winograd_input = winograd_transform<float, Transforms1d<float>::Input>,
    .winograd_output = winograd_transform<float, Transforms1d<float>::Output>,
    .winograd_weight = winograd_transform<float, Transforms1d<float>::Weight>,
};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

// Compiled once for each instruction set, with HEM_SIMD_NAMESPACE and HEM_SIMD_KERNELS naming it.

#include "cpu/src/simd/depthwise.hpp"
#include "cpu/src/simd/elementwise.hpp"
#include "cpu/src/simd/gemm.hpp"
#include "cpu/src/simd/narrow_gemm.hpp"
#include "cpu/src/simd/normalization.hpp"
#include "cpu/src/simd/padding.hpp"
#include "cpu/src/simd/pooling.hpp"
#include "cpu/src/simd/sum.hpp"
#include "cpu/src/simd/winograd.hpp"

namespace hem::detail::cpu {
namespace simd = HEM_SIMD_NAMESPACE;
namespace {

template <class T>
constexpr RealKernels<T> real_kernels{
    .lanes = simd::lanes<T>,
    .panel_width = simd::panel_width<T>,
    .micro_tile_rows = simd::micro_tile_rows,
    .map = simd::map<T>,
    .gemm = simd::gemm<T>,
    .pack = simd::pack<T>,
    .narrow_gemm = simd::narrow_gemm<T>,
    .narrow_weight_grad = simd::narrow_weight_grad<T>,
    .transpose = simd::transpose<T>,
    .accumulate = simd::accumulate<T>,
    .fold = simd::fold<T>,
    .max_pool = simd::max_pool<T>,
    .max_pool_backward = simd::sum_at_argmax<T, /*Backward=*/true>,
    .max_pool_gather = simd::sum_at_argmax<T, /*Backward=*/false>,
    .depthwise = simd::depthwise<T>,
    .depthwise_weight_grad = simd::depthwise_weight_grad<T>,
    .moment_sums = simd::channel_sums<T, /*OfGradient=*/false>,
    .gradient_sums = simd::channel_sums<T, /*OfGradient=*/true>,
    .normalize = simd::normalize<T>,
    .normalize_backward = simd::normalize_backward<T>,
    .update = simd::update<T>,
};

constexpr KernelSet all_kernels{
    .float32 = real_kernels<float>,
    .float64 = real_kernels<double>,
    .winograd_input = simd::winograd_transform<float, simd::Transforms1d<float>::Input>,
    .winograd_output = simd::winograd_transform<float, simd::Transforms1d<float>::Output>,
    .winograd_weight = simd::winograd_transform<float, simd::Transforms1d<float>::Weight>,
    .pad = simd::move_rows<std::uint8_t>,
};

}  // namespace

const KernelSet& HEM_SIMD_KERNELS() { return all_kernels; }

}  // namespace hem::detail::cpu

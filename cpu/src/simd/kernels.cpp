// Compiled once for each instruction set, with HEM_SIMD_NAMESPACE and HEM_SIMD_KERNELS naming it.

#include "cpu/src/simd/depthwise.hpp"
#include "cpu/src/simd/elementwise.hpp"
#include "cpu/src/simd/normalization.hpp"
#include "cpu/src/simd/padding.hpp"
#include "cpu/src/simd/pooling.hpp"
#include "cpu/src/simd/products.hpp"
#include "cpu/src/simd/random.hpp"
#include "cpu/src/simd/reduction.hpp"
#include "cpu/src/simd/resampling.hpp"
#include "cpu/src/simd/softmax.hpp"
#include "cpu/src/simd/winograd.hpp"

namespace hem::detail::cpu {

const KernelSet& HEM_SIMD_KERNELS() {
  namespace simd = HEM_SIMD_NAMESPACE;
  static constexpr KernelSet all{
      .products = simd::product_table,
      .depthwise = simd::depthwise_table,
      .elementwise = simd::elementwise_table,
      .normalization = simd::normalization_table,
      .padding = simd::padding_table,
      .pooling = simd::pooling_table,
      .random = simd::random_table,
      .reduction = simd::reduction_table,
      .resampling = simd::resampling_table,
      .softmax = simd::softmax_table,
      .winograd = simd::winograd_table,
      .make_pairs = simd::make_pairs,
  };
  return all;
}

}  // namespace hem::detail::cpu

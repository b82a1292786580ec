#pragma once

#include "cpu/src/simd/gemm.hpp"
#include "cpu/src/simd/narrow_gemm.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T>
int64_t spin() {
  constexpr int chains = 12;
  constexpr int64_t rounds = 1 << 17;
  volatile T opaque = 0.5;
  const Vector<T> factor(T{opaque});
  Vector<T> sums[chains];
  for (Vector<T>& sum : sums) sum = Vector<T>(T{opaque});
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector<T>& sum : sums) sum = xsimd::fma(sum, factor, factor);
  }
  for (const Vector<T>& sum : sums) opaque = sum_of_lanes(sum);
  return chains * rounds * lanes<T>;
}

template <class T>
inline constexpr RealKernels<T> real_product_table{
    .lanes = lanes<T>,
    .widest_panel = most_panel_vectors * lanes<T>,
    .gemm = gemm<T>,
    .pack = pack<T>,
    .narrow_gemm = narrow_gemm<T>,
    .narrow_weight_grad = narrow_weight_grad<T>,
    .transpose = transpose<T>,
    .spin = spin<T>,
};

inline constexpr ForReals<RealKernels> product_table{real_product_table<float>, real_product_table<double>};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Pairs of bfloat16 values, each held in the 32 bits of one float, and the ways to multiply two vectors into a sum.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

using PairBits [[gnu::vector_size(sizeof(Vector<float>))]] = std::uint32_t;
inline constexpr std::uint32_t upper_half = 0xFFFF0000;

[[gnu::always_inline]] inline PairBits bits_of(Vector<float> values) {
  return __builtin_bit_cast(PairBits, values.data);
}
[[gnu::always_inline]] inline Vector<float> floats_of(PairBits bits) {
  return __builtin_bit_cast(Vector<float>::register_type, bits);
}

// sum + a * b. For pairs, each lane adds the product of the second halves, and then that of the first.
template <Factors Kind, class T>
[[gnu::always_inline]] inline Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
  if constexpr (Kind == Factors::Plain) {
    return xsimd::fma(a, b, sum);
  } else if constexpr (Kind == Factors::EmulatedPairs) {
    sum = xsimd::fma(floats_of(bits_of(a) & upper_half), floats_of(bits_of(b) & upper_half), sum);
    return xsimd::fma(floats_of(bits_of(a) << 16), floats_of(bits_of(b) << 16), sum);
  } else {
#ifdef __AVX512F__
    // The intrinsic would need this whole file to be built for a CPU that has it.
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
#endif
    return sum;
  }
}

// To the nearest bfloat16, and in a tie to the even one. A NaN stays one.
[[gnu::always_inline]] inline PairBits rounded_to_upper_half(Vector<float> values) {
  const PairBits bits = bits_of(values);
  const PairBits rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  return ((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded) & upper_half;
}

inline void make_pairs(float* out, const float* first, const float* second, int64_t count) {
  for_each_vector<float>(count, [&](int64_t at, auto access) {
    const PairBits upper = second != nullptr ? rounded_to_upper_half(access.load(second + at)) : PairBits{};
    access.store(out + at, floats_of(upper | rounded_to_upper_half(access.load(first + at)) >> 16));
  });
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

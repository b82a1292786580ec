#pragma once

// Philox with one block in each lane, and the uniforms and normals that come of the blocks. These are the vector forms
// of framework/src/kernels/sequence.hpp.

#include "cpu/src/simd/random_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {
namespace draws {

using Halves = Vector<std::uint64_t>;
using Words = Vector<std::uint32_t>;

// The lower 32 bits of each lane times `factor`. xsimd has no widening product.
[[gnu::always_inline]] inline Halves widening_product(Halves words, std::uint32_t factor) {
#if defined(__AVX512F__)
  return _mm512_mul_epu32(words, Halves(factor));
#elif defined(__AVX2__)
  return _mm256_mul_epu32(words, Halves(factor));
#elif defined(__SSE2__)
  return _mm_mul_epu32(words, Halves(factor));
#else
  return vmull_n_u32(vmovn_u64(words), factor);
#endif
}

[[gnu::flatten]] inline void philox_blocks(RandomBlocks& blocks, std::uint64_t key, RandomBits first,
                                           std::uint64_t step, int64_t count) {
  // A round waits for the one before, so several vectors take turns.
  constexpr int64_t chains = vector_registers / 8;
  constexpr int64_t width = lanes<std::uint64_t>;
  static_assert(packed_group % (chains * width) == 0);
  std::uint64_t first_counters[width];
  for (int64_t lane = 0; lane < width; ++lane) first_counters[lane] = first.low + lane * step;
  Halves counters = Halves::load_unaligned(first_counters);
  for (int64_t index = 0; index < round_up(count, packed_group);) {
    Halves words[chains][4];
    for (auto& chain : words) {
      chain[0] = counters;
      chain[1] = counters >> 32;
      chain[2] = Halves(first.high);
      chain[3] = Halves(first.high >> 32);
      counters += Halves(width * step);
    }
#pragma GCC unroll 10
    for (int round = 0; round < philox_rounds; ++round) {
      for (auto& chain : words)
        philox_round(chain, key, round, [](Halves word, std::uint32_t by) { return widening_product(word, by); });
    }
    for (const auto& chain : words) {
      joined_words(chain[0], chain[1]).store_aligned(blocks.low + index);
      joined_words(chain[2], chain[3]).store_aligned(blocks.high + index);
      index += width;
    }
  }
}

// Words below 2^31.
inline Vector<float> as_real(Words words) { return xsimd::to_float(__builtin_bit_cast(Vector<std::int32_t>, words)); }

// Numbers below 2^52. In the significand of 2^52, they add their own value to it.
inline Vector<double> as_real(Halves numbers) {
  const Vector<double> base(0x1p52);
  return __builtin_bit_cast(Vector<double>, numbers | __builtin_bit_cast(Halves, base)) - base;
}

// In [0, 1), from the top `digits` bits.
inline Vector<float> fraction(Words words, int digits) {
  return as_real((words & Words(~0U << (32 - digits))) >> 8) * Vector<float>(0x1p-24F);
}

inline Vector<double> fraction(Halves halves, int digits) {
  const Halves top = halves & Halves(~std::uint64_t{0} << (64 - digits));
  return fma(as_real(top >> 32), Vector<double>(0x1p-32), as_real(top & Halves(0xFFFFFFFFU)) * Vector<double>(0x1p-64));
}

// The Taylor series of cos(x) from `Power` 0 on, or that of sin(x) / x from 1 on, as far as T resolves it for
// |x| <= pi / 4.
template <int Power, class T>
Vector<T> taylor_series(Vector<T> x_squared, double coefficient = 1) {
  const Vector<T> term(static_cast<T>(coefficient));
  if constexpr (Power >= 2 * int{sizeof(T)}) {
    return term;
  } else {
    return fma(taylor_series<Power + 2, T>(x_squared, -coefficient / ((Power + 1) * (Power + 2))), x_squared, term);
  }
}

template <class T>
struct Point {
  Vector<T> x;
  Vector<T> y;
};

// Box and Muller's point, for a share in (0, 1] and an angle in [0, 1) turns. The angle is a whole number of quarter
// turns and a small rest. In turns, that split is exact, and needs none of the branches of xsimd's sincos.
template <class T>
Point<T> gaussian_point(Vector<T> share, Vector<T> turns) {
  using V = Vector<T>;
  const V radius = sqrt(V(-2) * log(share));
  const V rounder(static_cast<T>(sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52));
  const V quarters = fma(turns, V(4), rounder) - rounder;
  const V rest = fma(turns, V(4), -quarters) * V(static_cast<T>(1.5707963267948966));
  const V x = radius * taylor_series<0, T>(rest * rest);
  const V y = radius * rest * taylor_series<1, T>(rest * rest);
  // For 0 to 4 quarters, these are 1, 0, -1, 0, 1 and 0, 1, 0, -1, 0.
  const V cosine = abs(V(2) - quarters) - V(1);
  const V sine = (V(2) - quarters) * (V(1) - abs(cosine));
  return {x * cosine - y * sine, x * sine + y * cosine};
}

// Writes the two vectors that `make(low, high)` gives for the words of packed blocks.
template <class Make>
void from_packed(float* out, const RandomBlocks& blocks, int64_t count, const Make& make) {
  constexpr int64_t half = packed_group / 2;
  for (int64_t group = 0; group < count; group += packed_group) {
    for (int64_t word = 0; word < half; word += lanes<float>) {
      const int64_t block = group / words_per_block + word / 2;
      const Point<float> values = make(__builtin_bit_cast(Words, Halves::load_aligned(blocks.low + block)),
                                       __builtin_bit_cast(Words, Halves::load_aligned(blocks.high + block)));
      values.x.store_unaligned(out + group + word);
      values.y.store_unaligned(out + group + half + word);
    }
  }
}

[[gnu::flatten]] inline void packed_uniform(float* out, const RandomBlocks& blocks, int64_t count, int digits) {
  from_packed(out, blocks, count,
              [=](Words low, Words high) { return Point<float>{fraction(low, digits), fraction(high, digits)}; });
}

[[gnu::flatten]] inline void packed_normal(float* out, const RandomBlocks& blocks, int64_t count) {
  from_packed(out, blocks, count, [](Words low, Words high) {
    const Vector<float> share = (as_real(low >> 1) + Vector<float>(0.5F)) * Vector<float>(0x1p-31F);
    return gaussian_point<float>(share, fraction(high, 24));
  });
}

[[gnu::flatten]] inline void whole_uniform(double* out, const RandomBlocks& blocks, int64_t count, int digits) {
  for (int64_t index = 0; index < count; index += lanes<double>)
    fraction(Halves::load_aligned(blocks.low + index), digits).store_unaligned(out + index);
}

[[gnu::flatten]] inline void whole_normal(double* out, const RandomBlocks& blocks, int64_t count) {
  for (int64_t index = 0; index < count; index += lanes<double>) {
    const Vector<double> share = Vector<double>(1) - fraction(Halves::load_aligned(blocks.low + index), 53);
    gaussian_point<double>(share, fraction(Halves::load_aligned(blocks.high + index), 53))
        .x.store_unaligned(out + index);
  }
}

}  // namespace draws

inline constexpr RandomKernels random_table{
    .philox = draws::philox_blocks,
    .real = {{draws::packed_uniform, draws::packed_normal}, {draws::whole_uniform, draws::whole_normal}}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

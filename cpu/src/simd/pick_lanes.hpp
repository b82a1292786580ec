#pragma once

// A shuffle by indices that are known only at run time, which xsimd 8.1 lacks.

#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// An index for each 32-bit word of a vector, so a double takes two.
using WordPicks [[gnu::vector_size(sizeof(Vector<float>))]] = std::int32_t;

#ifdef __AVX2__
inline constexpr bool can_pick_lanes = true;

// Each word of the result is the word of `from` that its pick names, or that of `others` if the pick is negative.
template <class T>
[[gnu::always_inline]] inline Vector<T> pick_lanes(Vector<T> from, WordPicks picks, Vector<T> others) {
#ifdef __AVX512F__
  const auto words = __builtin_bit_cast(__m512i, picks);
  const __m512 picked =
      _mm512_mask_permutexvar_ps(__builtin_bit_cast(__m512, others), _mm512_cmpge_epi32_mask(words, __m512i{}), words,
                                 __builtin_bit_cast(__m512, from));
#else
  const __m256 moved = _mm256_permutevar8x32_ps(__builtin_bit_cast(__m256, from), __builtin_bit_cast(__m256i, picks));
  const __m256 picked = _mm256_blendv_ps(moved, __builtin_bit_cast(__m256, others), __builtin_bit_cast(__m256, picks));
#endif
  return __builtin_bit_cast(Vector<T>, picked);
}

// The same where no pick is negative.
template <class T>
[[gnu::always_inline]] inline Vector<T> permute_lanes(Vector<T> from, WordPicks picks) {
#ifdef __AVX512F__
  return __builtin_bit_cast(Vector<T>,
                            _mm512_maskz_permutexvar_ps(0xffff, __m512i(picks), __builtin_bit_cast(__m512, from)));
#else
  return __builtin_bit_cast(Vector<T>, _mm256_permutevar8x32_ps(__builtin_bit_cast(__m256, from), __m256i(picks)));
#endif
}
#else
inline constexpr bool can_pick_lanes = false;

template <class T>
Vector<T> pick_lanes(Vector<T> from, WordPicks picks, Vector<T> others);
template <class T>
Vector<T> permute_lanes(Vector<T> from, WordPicks picks);
#endif

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// The one header that includes xsimd. The compiler's flags decide the instruction set.

#pragma GCC diagnostic push
#ifndef __clang__
// GCC 12's AVX-512 intrinsics start from deliberately undefined registers.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

#include "cpu/src/simd/kernels.hpp"

#ifdef __aarch64__
// On 64-bit Arm, xsimd divides and takes roots by the estimates that 32-bit Arm needs. These use the exact
// instructions.
namespace xsimd::kernel {
template <>
inline batch<float, neon64> div<neon64>(const batch<float, neon64>& a, const batch<float, neon64>& b,
                                        requires_arch<neon>) noexcept {
  return vdivq_f32(a, b);
}
template <>
inline batch<float, neon64> sqrt<neon64>(const batch<float, neon64>& x, requires_arch<neon>) noexcept {
  return vsqrtq_f32(x);
}
}  // namespace xsimd::kernel
#endif

#ifdef __AVX512F__
// With AVX-512, xsimd 8.1 multiplies and then adds, at half the speed. These overloads win over its templates.
namespace xsimd {
inline batch<float> fma(batch<float> x, batch<float> y, batch<float> z) { return _mm512_fmadd_ps(x, y, z); }
inline batch<float> fms(batch<float> x, batch<float> y, batch<float> z) { return _mm512_fmsub_ps(x, y, z); }
inline batch<float> fnma(batch<float> x, batch<float> y, batch<float> z) { return _mm512_fnmadd_ps(x, y, z); }
inline batch<double> fma(batch<double> x, batch<double> y, batch<double> z) { return _mm512_fmadd_pd(x, y, z); }
inline batch<double> fms(batch<double> x, batch<double> y, batch<double> z) { return _mm512_fmsub_pd(x, y, z); }
}  // namespace xsimd
#endif

// A namespace for each instruction set keeps the linker from mixing their kernels.
namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T>
using Vector = xsimd::batch<T>;

template <class T>
inline constexpr int64_t lanes = Vector<T>::size;

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

template <class T>
[[gnu::always_inline]] inline T sum_of_lanes(Vector<T> values) {
#if XSIMD_VERSION_MAJOR < 9
  return xsimd::hadd(values);
#else
  return xsimd::reduce_add(values);
#endif
}

// 0, 1, 2 and so on.
template <class T>
[[gnu::always_inline]] inline Vector<T> lane_numbers() {
  static constexpr T numbers[max_lanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Vector<T>::load_unaligned(numbers);
}

// Keeps the compiler from loading a vector again for each instruction that uses it.
template <class T>
[[gnu::always_inline]] inline Vector<T> in_register(Vector<T> value) {
#ifdef __x86_64__
  typename Vector<T>::register_type held = value;
  __asm__("" : "+v"(held));
  value = held;
#endif
  return value;
}

inline constexpr int64_t cache_line = 64;

// Copies a whole cache line with non-temporal stores, which neither read the target first nor keep it in the cache.
// `end_streaming` must follow.
[[gnu::always_inline]] inline void stream_line(void* to, const void* from) {
#if defined(__AVX__)
  for (int i = 0; i < 2; ++i)
    _mm256_stream_si256(static_cast<__m256i*>(to) + i, _mm256_loadu_si256(static_cast<const __m256i*>(from) + i));
#elif defined(__SSE2__)
  for (int i = 0; i < 4; ++i)
    _mm_stream_si128(static_cast<__m128i*>(to) + i, _mm_loadu_si128(static_cast<const __m128i*>(from) + i));
#else
  __builtin_memcpy(to, from, cache_line);
#endif
}

[[gnu::always_inline]] inline void end_streaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// `Whole` loads and stores a full vector, and `Partial` the tail of a loop. A kernel takes either as its `access`, so
// its body is written once.
template <class T>
struct Whole {
  Vector<T> load(const T* from) const { return Vector<T>::load_unaligned(from); }
  void store(T* to, Vector<T> value) const { value.store_unaligned(to); }
};

// SSE2 moves a tail lane by lane. Inlining that everywhere would make it the largest of the instruction sets.
#if defined(__SSE2__) && !defined(__AVX2__)
#define HEM_TAIL_ACCESS [[gnu::noinline]]
#else
#define HEM_TAIL_ACCESS
#endif

// The first `count` lanes; the others load as zero. xsimd 8.1 has no masked access.
template <class T>
struct Partial {
  int64_t count;

#if defined(__AVX512F__)
  Vector<float> load(const float* from) const { return _mm512_maskz_loadu_ps(mask(), from); }
  Vector<double> load(const double* from) const { return _mm512_maskz_loadu_pd(static_cast<__mmask8>(mask()), from); }
  void store(float* to, Vector<float> value) const { _mm512_mask_storeu_ps(to, mask(), value); }
  void store(double* to, Vector<double> value) const {
    _mm512_mask_storeu_pd(to, static_cast<__mmask8>(mask()), value);
  }
  __mmask16 mask() const { return static_cast<__mmask16>((1U << count) - 1); }
#else
  HEM_TAIL_ACCESS Vector<T> load(const T* from) const {
#if defined(__AVX2__)
    const __m256i words = _mm256_set1_epi32(static_cast<int>(count * int64_t{sizeof(T)} / 4));
    const __m256i mask = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    if constexpr (std::is_same_v<T, float>) {
      return _mm256_maskload_ps(from, mask);
    } else {
      return _mm256_maskload_pd(from, mask);
    }
#else
    T values[lanes<T>];
    for (int64_t lane = 0; lane < lanes<T>; ++lane) values[lane] = lane < count ? from[lane] : 0;
    return Vector<T>::load_unaligned(values);
#endif
  }

  // Stores in pieces of powers of two, because AVX2's masked store is slow on AMD's cores. `count` must be less than a
  // whole vector.
  HEM_TAIL_ACCESS void store(T* to, Vector<T> value) const {
    T values[lanes<T>];
    value.store_unaligned(values);
    const T* from = values;
#pragma GCC unroll 4
    for (int64_t piece = lanes<T> / 2; piece > 0; piece /= 2) {
      if ((count & piece) == 0) continue;
      __builtin_memcpy(to, from, piece * sizeof(T));
      to += piece;
      from += piece;
    }
  }
#endif
};

// The first `count` lanes, or all of them if it is more. It decides at run time, so a loop body with a long formula is
// compiled once where `for_each_vector` would compile it twice.
template <class T>
struct Clipped {
  int64_t count;

  bool is_whole() const { return __builtin_expect(count >= lanes<T>, 1); }
  Vector<T> load(const T* from) const { return is_whole() ? Whole<T>{}.load(from) : Partial<T>{count}.load(from); }
  void store(T* to, Vector<T> value) const {
    return is_whole() ? Whole<T>{}.store(to, value) : Partial<T>{count}.store(to, value);
  }
  // `value`, with `other` in the lanes that are left out.
  Vector<T> keep(Vector<T> value, Vector<T> other) const {
    return is_whole() ? value : select(lane_numbers<T>() < Vector<T>(static_cast<T>(count)), value, other);
  }
};

// Calls `body(index, access)` for each vector of `count` elements.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_vector(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + lanes<T> <= count; index += lanes<T>) body(index, Whole<T>{});
  if (index < count) body(index, Partial<T>{count - index});
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Conversions, and copies that rearrange the elements within a vector. Most are plain loops, which the compiler
// vectorises for each instruction set.

#include "cpu/src/simd/elementwise_kernels.hpp"
#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/convert.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Bools are read and written as bytes, since loops over them are not vectorised.
template <class Stored>
using Unbooled = std::conditional_t<std::is_same_v<Stored, bool>, std::uint8_t, Stored>;

// Converts as many whole vectors as the CPU has an instruction for, and returns the number of elements in them.
template <class To, class From>
int64_t convert_natively([[maybe_unused]] To* out, [[maybe_unused]] const From* in, [[maybe_unused]] int64_t count) {
  int64_t done = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<To, Float16>) {
    for (; done + 8 <= count; done += 8)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + done),
                       _mm256_cvtps_ph(_mm256_loadu_ps(in + done), _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (std::is_same_v<From, Float16>) {
    for (; done + 8 <= count; done += 8)
      _mm256_storeu_ps(out + done, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in + done))));
  }
#endif
  return done;
}

[[gnu::flatten]] inline void to_floats(float* __restrict out, const void* in, DType dtype, int64_t count) {
  with_stored_type(dtype, [&]<class Stored>(Stored) {
    const auto* __restrict from = static_cast<const Unbooled<Stored>*>(in);
    for (int64_t i = convert_natively(out, from, count); i < count; ++i) out[i] = convert<float>(from[i]);
  });
}

[[gnu::flatten]] inline void from_floats(void* out, DType dtype, const float* __restrict in, int64_t count) {
  with_stored_type(dtype, [&]<class Stored>(Stored) {
    auto* __restrict to = static_cast<Unbooled<Stored>*>(out);
    if constexpr (std::is_integral_v<Stored> && !std::is_same_v<Stored, bool>) {
      // `convert` branches on values that no int32 holds. Where there is none, a plain cast gives the same.
      int outside = 0;
      for (int64_t i = 0; i < count; ++i) outside |= static_cast<int>(!(__builtin_fabsf(in[i]) < 0x1p31F));
      if (outside == 0) {
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Stored>(static_cast<std::int32_t>(in[i]));
        return;
      }
    }
    for (int64_t i = convert_natively(to, in, count); i < count; ++i) to[i] = convert<Stored>(in[i]);
  });
}

// From `Ways` rows of `count` elements to `count` contiguous groups of `Ways`, and back.
template <int Ways, class Bits>
void interleave(Bits* __restrict out, const Bits* __restrict in, int64_t in_stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int way = 0; way < Ways; ++way) out[i * Ways + way] = in[way * in_stride + i];
  }
}

template <int Ways, class Bits>
void deinterleave(Bits* __restrict out, int64_t out_stride, const Bits* __restrict in, int64_t count) {
#ifndef __clang__
#pragma GCC ivdep  // the rows of `out` do not overlap
#endif
  for (int64_t i = 0; i < count; ++i) {
    for (int way = 0; way < Ways; ++way) out[way * out_stride + i] = in[i * Ways + way];
  }
}

template <class Bits>
void reverse(Bits* __restrict out, const Bits* __restrict last, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = last[-i];
}

template <class Bits>
bool shuffle(const StridedMatrix& to, const StridedMatrix& from, int64_t rows, int64_t columns) {
  auto* out = static_cast<Bits*>(to.data);
  const auto* in = static_cast<const Bits*>(from.data);
  if (from.column_stride == -1 && columns >= max_lanes) {
    for (int64_t row = 0; row < rows; ++row) reverse(out + row * to.row_stride, in + row * from.row_stride, columns);
    return true;
  }
  const auto transposes = [&]<int Ways>() {
    if (columns == Ways && to.row_stride == Ways) {
      interleave<Ways>(out, in, from.column_stride, rows);
    } else if (rows == Ways && from.column_stride == Ways) {
      deinterleave<Ways>(out, to.row_stride, in, columns);
    } else {
      return false;
    }
    return true;
  };
  return from.row_stride == 1 && (transposes.template operator()<2>() || transposes.template operator()<3>() ||
                                  transposes.template operator()<4>());
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

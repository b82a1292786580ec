#pragma once

// Products in bfloat16. Two neighbours along a product's sum are rounded, and share the 32 bits of one float. So to the
// code that stages and packs them, this is a Float32 product with half the terms: only the micro-kernel's one
// instruction differs.

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/array.hpp"

namespace hem::detail::cpu {

// What the instruction set in use has. On Intel's cores, AVX512-BF16 has half the peak of Float32, and on AMD's twice.
enum class Bfloat16Units : std::uint8_t { None, Slow, Fast };
Bfloat16Units bfloat16_units();

inline Factors pair_factors() {
  return bfloat16_units() == Bfloat16Units::None ? Factors::EmulatedPairs : Factors::Pairs;
}

// A dense Float32 array, seen as (outer, length, inner), in pairs along the middle axis. An odd length ends in a zero.
Array paired(const Array& values, AxisSplit axes);

}  // namespace hem::detail::cpu

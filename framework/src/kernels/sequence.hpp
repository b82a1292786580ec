#pragma once

// The values of a range or of a random draw. Each is a function of the element's index alone, so any thread can compute
// any element.
//
// Element i of a draw has the position `offset + i` in the seed's stream, and takes its bits in one of two ways.
//
// Whole: the Philox block of the counter {position, 0}. Integers and doubles are drawn so. Saved loaders and splits
// rely on these very numbers.
//
// Packed: a quarter of a block, for dtypes of up to 32 bits. The 32 positions from a multiple p of 32 on share the
// eight blocks of the counters {p, s}, {p + 4, s}, ..., {p + 28, s}. The first 16 take the words of the blocks' low
// halves in turn, and the other 16 those of the high halves, which is the order that a vector has them in. Two normals
// that are 16 apart share their two words. Uniforms have s = 1 and normals s = 2, so draws at different positions are
// independent whatever their kinds and dtypes.
//
// Uniforms are the top bits of a half or of a word. Normals come from Box and Muller's transform: a point at a uniform
// angle, and at the radius beyond which a uniform share of the plane's Gaussian lies, has two independent normal
// coordinates. The share is never 0, so the radius is finite: up to 6.6 if packed, and otherwise up to 8.5.

#include <cmath>

#include "framework/src/kernels/convert.hpp"
#include "framework/src/kernels/philox.hpp"

namespace hem::detail {

inline constexpr int packed_group = 32;
inline constexpr int words_per_block = 4;

HEM_PORTABLE inline int significand_bits(DType dtype) {
  if (dtype == DType::Float32) return 24;
  if (dtype == DType::Float64) return 53;
  if (dtype == DType::Float16) return 11;
  if (dtype == DType::BFloat16) return 8;
  unhandled("floating-point DType", dtype);
}

// An integer below `count`. All 128 bits are used, so that even a range near 2^64 has no measurable bias.
HEM_PORTABLE inline std::uint64_t integer_below(std::uint64_t count, RandomBits bits) {
  const __uint128_t scale = count;
  return static_cast<std::uint64_t>((bits.high * scale + (bits.low * scale >> 64)) >> 64);
}

struct Sequence {
  enum class Kind : std::uint8_t { IntegerRange, RealRange, RandomInteger, Uniform, Normal, DropoutMask };

  Kind kind = Kind::IntegerRange;
  double real_start = 0;  // ranges, uniforms and normals give start + scale * x, but no more than the limit
  double real_scale = 1;
  double real_limit = HUGE_VAL;
  float drop_rate = 0;              // a mask is 0 where a Float32 uniform is below this, and the scale elsewhere
  std::uint64_t integer_start = 0;  // two's complement
  std::uint64_t integer_scale = 1;  // the step of a range, or how many integers to draw from
  bool is_packed = false;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  // If set, the seed and the offset's origin are read from these two words of the device's memory when the kernel runs.
  // That lets one launch be repeated with new random numbers.
  const std::uint64_t* seed_and_origin = nullptr;

  HEM_PORTABLE std::uint64_t key() const { return seed_and_origin == nullptr ? seed : seed_and_origin[0]; }
  HEM_PORTABLE std::uint64_t position(int64_t index) const {
    return (seed_and_origin == nullptr ? 0 : seed_and_origin[1]) + offset + static_cast<std::uint64_t>(index);
  }
  // How far into its group the first element of a packed draw lies.
  HEM_PORTABLE int64_t lead_in() const { return is_packed ? static_cast<int64_t>(position(0) % packed_group) : 0; }
  // The high half of the counters.
  HEM_PORTABLE std::uint64_t substream() const { return !is_packed ? 0 : kind == Kind::Normal ? 2 : 1; }
  // With no more binary digits than the output's dtype has, a uniform cannot round to 1.
  HEM_PORTABLE int uniform_digits(DType out) const {
    return significand_bits(kind == Kind::DropoutMask ? DType::Float32 : out);
  }

  HEM_PORTABLE int64_t counted(int64_t index) const {
    return static_cast<int64_t>(integer_start + integer_scale * static_cast<std::uint64_t>(index));
  }
  HEM_PORTABLE int64_t chosen(RandomBits bits) const {
    return static_cast<int64_t>(integer_start + integer_below(integer_scale, bits));
  }
  HEM_PORTABLE double stretched(double x) const {
#ifdef __CUDA_ARCH__
    return lesser(real_start + __dmul_rn(real_scale, x), real_limit);  // not fused, as on the CPU
#else
    return lesser(real_start + real_scale * x, real_limit);
#endif
  }
};

}  // namespace hem::detail

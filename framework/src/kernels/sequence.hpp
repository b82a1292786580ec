#pragma once

#include <cmath>

#include "framework/src/kernels/convert.hpp"

namespace hem::detail {

struct RandomBits {
  std::uint64_t low;
  std::uint64_t high;
};

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
HEM_PORTABLE inline RandomBits philox(std::uint64_t key, RandomBits counter) {
  constexpr std::uint64_t word = 0xFFFFFFFFU;
  std::uint64_t key_low = key & word;
  std::uint64_t key_high = key >> 32;
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = (counter.low & word) * 0xD2511F53U;
    const std::uint64_t second = (counter.high & word) * 0xCD9E8D57U;
    counter = {((second ^ counter.low) >> 32 ^ key_low) | second << 32,
               ((first ^ counter.high) >> 32 ^ key_high) | first << 32};
    key_low = (key_low + 0x9E3779B9U) & word;
    key_high = (key_high + 0xBB67AE85U) & word;
  }
  return counter;
}

// The values of a range or of a random draw. Each is a function of the element's index alone, so any thread can compute
// any element.
struct Sequence {
  enum class Kind : std::uint8_t { IntegerRange, RealRange, RandomInteger, Uniform, Normal };

  Kind kind = Kind::IntegerRange;
  double real_start = 0;  // the real kinds give start + scale * x
  double real_scale = 1;
  std::uint64_t integer_start = 0;  // two's complement
  std::uint64_t integer_scale = 1;  // the step of a range, or how many integers to draw from
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  // If set, the seed and the offset's origin are read from these two words of the device's memory when the kernel runs.
  // That lets one launch be repeated with new random numbers.
  const std::uint64_t* seed_and_origin = nullptr;

  HEM_PORTABLE void store(const Elements& out, int64_t index) const {
    const auto position = static_cast<std::uint64_t>(index);
    switch (kind) {
      case Kind::IntegerRange:
        return out.store(index, static_cast<int64_t>(integer_start + integer_scale * position));
      case Kind::RealRange:
        return out.store(index, real_start + real_scale * static_cast<double>(index));
      case Kind::RandomInteger:
        return out.store(index, static_cast<int64_t>(integer_start + scaled_down(bits_at(position))));
      case Kind::Uniform:
        return out.store(index, real_start + real_scale * fraction(bits_at(position).low, significand_bits(out.dtype)));
      case Kind::Normal:
        return out.store(index, real_start + real_scale * normal(bits_at(position)));
    }
    unhandled("Sequence::Kind", kind);
  }

 private:
  HEM_PORTABLE RandomBits bits_at(std::uint64_t position) const {
    if (seed_and_origin == nullptr) return philox(seed, {offset + position, 0});
    return philox(seed_and_origin[0], {seed_and_origin[1] + offset + position, 0});
  }

  HEM_PORTABLE static int significand_bits(DType dtype) {
    if (dtype == DType::Float32) return 24;
    if (dtype == DType::Float64) return 53;
    if (dtype == DType::Float16) return 11;
    if (dtype == DType::BFloat16) return 8;
    unhandled("floating-point DType", dtype);
  }

  // Uniform in [0, 1). With no more binary digits than the output's dtype has, rounding cannot reach 1.
  HEM_PORTABLE static double fraction(std::uint64_t bits, int digits) {
    return static_cast<double>(bits >> (64 - digits)) / static_cast<double>(std::uint64_t{1} << digits);
  }

  // Box and Muller's transform.
  HEM_PORTABLE static double normal(RandomBits bits) {
    constexpr double two_pi = 6.283185307179586;
    constexpr int digits = 53;
    return std::sqrt(-2 * std::log(1 - fraction(bits.low, digits))) * std::cos(two_pi * fraction(bits.high, digits));
  }

  // An integer below `integer_scale`. All 128 bits are used, so that even a range near 2^64 has no measurable bias.
  HEM_PORTABLE std::uint64_t scaled_down(RandomBits bits) const {
    const __uint128_t scale = integer_scale;
    return static_cast<std::uint64_t>((bits.high * scale + (bits.low * scale >> 64)) >> 64);
  }
};

}  // namespace hem::detail

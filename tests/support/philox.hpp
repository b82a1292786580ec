#pragma once

// Philox4x32-10 as its paper states it, and the draws that take a whole block each. None of it uses the library.

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>
#include <vector>

namespace test {

using PhiloxWords = std::array<std::uint32_t, 4>;

inline PhiloxWords philox(std::array<std::uint32_t, 2> key, PhiloxWords x) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * x[0], b = std::uint64_t{0xCD9E8D57} * x[2];
    x = {static_cast<std::uint32_t>(b >> 32) ^ x[1] ^ key[0], static_cast<std::uint32_t>(b),
         static_cast<std::uint32_t>(a >> 32) ^ x[3] ^ key[1], static_cast<std::uint32_t>(a)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return x;
}

inline PhiloxWords philox_block(std::uint64_t seed, std::uint64_t counter, std::uint32_t substream = 0) {
  return philox({static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)},
                {static_cast<std::uint32_t>(counter), static_cast<std::uint32_t>(counter >> 32), substream, 0});
}

struct PhiloxStream {
  std::uint64_t seed;
  std::uint64_t position = 0;

  // The block as a fraction of 2^128, times `count`, rounded down.
  std::int64_t below(std::uint64_t count) {
    __uint128_t carry = 0;
    for (const std::uint32_t word : philox_block(seed, position++)) carry = (carry + __uint128_t{word} * count) >> 32;
    return static_cast<std::int64_t>(carry);
  }

  double uniform(int digits) { return fraction(philox_block(seed, position++), 0, digits); }

  double normal() {
    const PhiloxWords block = philox_block(seed, position++);
    return std::sqrt(-2 * std::log(1 - fraction(block, 0, 53))) *
           std::cos(2 * std::numbers::pi * fraction(block, 2, 53));
  }

  std::vector<std::int64_t> permutation(std::int64_t count) {
    std::vector<std::int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (std::int64_t i = 0; i < count; ++i) std::swap(order[i], order[below(INT64_MAX) % (i + 1)]);
    return order;
  }

  static double fraction(const PhiloxWords& block, std::size_t first_word, int digits) {
    const std::uint64_t bits = std::uint64_t{block[first_word + 1]} << 32 | block[first_word];
    return std::ldexp(static_cast<double>(bits >> (64 - digits)), -digits);
  }
};

}  // namespace test

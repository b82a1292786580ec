#pragma once

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). It scrambles a counter of
// 128 bits under a key of 64 into a block of 128 random bits. No block depends on another.

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// A counter or a block.
struct RandomBits {
  std::uint64_t low;
  std::uint64_t high;
};

inline constexpr int philox_rounds = 10;

// One round on four words of 32 bits. A Word is an unsigned integer of 64 bits or a vector of them, and only its lower
// half counts. `widening_product` multiplies that half by a constant.
template <class Word, class Product>
HEM_PORTABLE void philox_round(Word (&words)[4], std::uint64_t key, std::uint64_t round,
                               const Product& widening_product) {
  const Word first = widening_product(words[0], 0xD2511F53U);
  const Word second = widening_product(words[2], 0xCD9E8D57U);
  words[0] = (second >> 32) ^ words[1] ^ Word(key + round * 0x9E3779B9U);
  words[1] = second;
  words[2] = (first >> 32) ^ words[3] ^ Word((key >> 32) + round * 0xBB67AE85U);
  words[3] = first;
}

// Two such words as one of 64 bits.
template <class Word>
HEM_PORTABLE Word joined_words(Word lower, Word upper) {
  return (lower & Word(0xFFFFFFFFU)) | (upper << 32);
}

HEM_PORTABLE inline RandomBits philox(std::uint64_t key, RandomBits counter) {
  std::uint64_t words[4] = {counter.low, counter.low >> 32, counter.high, counter.high >> 32};
  for (int round = 0; round < philox_rounds; ++round)
    philox_round(words, key, round, [](std::uint64_t word, std::uint32_t by) { return (word & 0xFFFFFFFFU) * by; });
  return {joined_words(words[0], words[1]), joined_words(words[2], words[3])};
}

}  // namespace hem::detail

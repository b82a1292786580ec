// Ranges and random draws, as framework/src/kernels/sequence.hpp defines them. A thread makes one Philox block and all
// the elements that come of it. The values are the CPU's, but for the rounding of normals.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

constexpr double two_pi = 6.283185307179586;
constexpr int blocks_per_group = packed_group / words_per_block;

// In [0, 1), from the top bits.
HEM_PORTABLE double fraction(std::uint64_t bits, int digits) {
  return static_cast<double>(bits >> (64 - digits)) / static_cast<double>(std::uint64_t{1} << digits);
}

HEM_PORTABLE float word_fraction(std::uint32_t word, int digits) {
  return static_cast<float>(word & (~0U << (32 - digits))) * 0x1p-32F;
}

HEM_PORTABLE double whole_normal(RandomBits bits) {
  return std::sqrt(-2 * std::log(1 - fraction(bits.low, 53))) * std::cos(two_pi * fraction(bits.high, 53));
}

struct GenerateKernel {
  Sequence sequence;
  Elements out;
  int64_t count;

  HEM_PORTABLE void operator()(int64_t index) const {
    if (sequence.is_packed) return store_four(index);
    switch (sequence.kind) {
      case Sequence::Kind::IntegerRange:
        return out.store(index, sequence.counted(index));
      case Sequence::Kind::RealRange:
        return store_real(index, static_cast<double>(index));
      case Sequence::Kind::RandomInteger:
        return out.store(index, sequence.chosen(block_at(index)));
      case Sequence::Kind::Uniform:
      case Sequence::Kind::DropoutMask:
        return store_real(index, fraction(block_at(index).low, sequence.uniform_digits(out.dtype)));
      case Sequence::Kind::Normal:
        return store_real(index, whole_normal(block_at(index)));
    }
    unhandled("Sequence::Kind", sequence.kind);
  }

  HEM_PORTABLE RandomBits block_at(int64_t index) const {
    return philox(sequence.key(), {sequence.position(index), sequence.substream()});
  }

  // The first and the last group of a packed draw reach past its ends.
  HEM_PORTABLE void store_real(int64_t index, double standard) const {
    if (index < 0 || index >= count) return;
    const double mask = standard < sequence.drop_rate ? 0.0 : sequence.real_scale;
    out.store(index, sequence.kind == Sequence::Kind::DropoutMask ? mask : sequence.stretched(standard));
  }

  HEM_PORTABLE void store_four(int64_t block) const {
    const int64_t group = block / blocks_per_group * packed_group - sequence.lead_in();
    const int64_t place = block % blocks_per_group;
    const RandomBits bits = block_at(group + place * words_per_block);
    for (int word = 0; word < 2; ++word) {
      const auto low = static_cast<std::uint32_t>(bits.low >> (32 * word));
      const auto high = static_cast<std::uint32_t>(bits.high >> (32 * word));
      float x = word_fraction(low, sequence.uniform_digits(out.dtype));
      float y = word_fraction(high, sequence.uniform_digits(out.dtype));
      if (sequence.kind == Sequence::Kind::Normal) {
        const float radius = std::sqrt(-2 * std::log((static_cast<float>(low >> 1) + 0.5F) * 0x1p-31F));
        // Read with a sign, the angle lies in [-pi, pi), where a float resolves it best.
        const auto angle = static_cast<float>((static_cast<std::int32_t>(high) >> 8) * (two_pi * 0x1p-24));
        x = radius * std::cos(angle);
        y = radius * std::sin(angle);
      }
      store_real(group + 2 * place + word, x);
      store_real(group + 2 * place + word + packed_group / 2, y);
    }
  }
};

}  // namespace

void CudaBackend::generate(const Array& out, const Sequence& sequence) {
  const int64_t count = out.numel();
  if (count == 0) return;
  // In a replay only the device knows the lead-in, so there are threads for the longest.
  const int64_t threads =
      sequence.is_packed ? ceil_div(count + packed_group - 1, packed_group) * blocks_per_group : count;
  launch(gpu_, threads, GenerateKernel{.sequence = sequence, .out = {out.data(), out.dtype}, .count = count});
}

}  // namespace hem::detail::cuda

// Ranges and random draws, a few hundred elements at a time. A draw takes three short passes in the first-level cache:
// Philox blocks, standard values from the blocks, and from those the elements in the output's dtype.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/random_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t run_length = RandomBlocks::capacity;

// Sets `count` elements from `first` on to `value(0)`, `value(1)` and so on.
template <class Value>
void store_run(const Elements& out, int64_t first, int64_t count, Value value) {
  with_stored_type(out.dtype, [&]<class Stored>(Stored) {
    Stored* const target = static_cast<Stored*>(out.data) + first;
    // An index of 32 bits, because SSE2 converts no wider ones to reals.
    for (int i = 0, end = static_cast<int>(count); i < end; ++i) target[i] = convert<Stored>(value(i));
  });
}

// The choice is made on bits, because a branch on a random number is mispredicted.
template <class T>
void store_mask(const Elements& out, const Sequence& sequence, int64_t first, int64_t count, const T* uniforms) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    Bits* const target = static_cast<Bits*>(out.data) + first;
    const auto kept = bits_of<Bits>(sequence.real_scale, out.dtype);
    const T rate = sequence.drop_rate;
    for (int64_t i = 0; i < count; ++i) target[i] = kept & -static_cast<Bits>(uniforms[i] >= rate);
  });
}

void draw_integers(const Elements& out, const Sequence& sequence, int64_t first, int64_t count) {
  RandomBlocks blocks;
  kernel_set().random.philox(blocks, sequence.key(), {sequence.position(first), sequence.substream()}, 1, count);
  store_run(out, first, count, [sequence, &blocks](int i) { return sequence.chosen({blocks.low[i], blocks.high[i]}); });
}

// T is float for a packed draw, and double for any other.
template <class T>
void draw_reals(const Elements& out, const Sequence& sequence, int64_t first, int64_t count) {
  constexpr bool is_packed = std::is_same_v<T, float>;
  constexpr int64_t per_block = is_packed ? words_per_block : 1;
  const RandomKernels& random = kernel_set().random;
  const int64_t skipped = first == 0 ? sequence.lead_in() : 0;
  RandomBlocks blocks;
  random.philox(blocks, sequence.key(), {sequence.position(first - skipped), sequence.substream()}, per_block,
                ceil_div(skipped + count, per_block));

  alignas(64) T standard[run_length];
  if (sequence.kind == Sequence::Kind::Normal) {
    random.real.of<T>().normal(standard, blocks, skipped + count);
  } else {
    random.real.of<T>().uniform(standard, blocks, skipped + count, sequence.uniform_digits(out.dtype));
  }

  const T* const values = standard + skipped;
  if (sequence.kind == Sequence::Kind::DropoutMask) {
    store_mask(out, sequence, first, count, values);
  } else if (sequence.real_start == 0 && sequence.real_scale == 1) {
    store_run(out, first, count, [values](int i) { return values[i]; });
  } else {
    store_run(out, first, count, [sequence, values](int i) { return sequence.stretched(values[i]); });
  }
}

void generate_run(const Elements& out, const Sequence& sequence, int64_t first, int64_t count) {
  switch (sequence.kind) {
    case Sequence::Kind::IntegerRange:
      return store_run(out, first, count, [sequence, first](int i) { return sequence.counted(first + i); });
    case Sequence::Kind::RealRange:
      return store_run(out, first, count,
                       [sequence, start = static_cast<double>(first)](int i) { return sequence.stretched(start + i); });
    case Sequence::Kind::RandomInteger:
      return draw_integers(out, sequence, first, count);
    case Sequence::Kind::Uniform:
    case Sequence::Kind::Normal:
    case Sequence::Kind::DropoutMask:
      return (sequence.is_packed ? draw_reals<float> : draw_reals<double>)(out, sequence, first, count);
  }
  unhandled("Sequence::Kind", sequence.kind);
}

}  // namespace

void CpuBackend::generate(const Array& out, const Sequence& sequence) {
  const bool is_range = sequence.kind == Sequence::Kind::IntegerRange || sequence.kind == Sequence::Kind::RealRange;
  const int64_t element_cost = is_range ? 1 : 4;
  const int64_t count = out.numel();
  if (count == 0) return;
  const Elements elements{out.data(), out.dtype};
  // Packed values are made in whole groups. The first run is shorter, so that each later one starts with a group.
  const int64_t lead_in = sequence.lead_in();
  const auto start_of = [&](int64_t run) { return std::clamp<int64_t>(run * run_length - lead_in, 0, count); };
  parallel_for(ceil_div(lead_in + count, run_length), run_length * element_cost, [&](int64_t first, int64_t last) {
    for (int64_t run = first; run < last; ++run)
      generate_run(elements, sequence, start_of(run), start_of(run + 1) - start_of(run));
  });
}

}  // namespace hem::detail::cpu

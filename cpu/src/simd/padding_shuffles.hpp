#pragma once

// Padding and folding of short rows, by replaying a RowProgram. Each vector of a target row is made in a register and
// stored once: padding blends its shuffles, and folding sums them. A lane that a shuffle does not pick is masked, never
// multiplied by zero, so an infinity or a NaN stays in its own sum.

#include "cpu/src/simd/padding_segments.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// A Shuffle's picks in a register. `permuted` may leave anything in the lanes that are not picked; `blend` then takes
// those from `others`, and `picked` makes them zero. xsimd 8.1 has no shuffle by indices that are known only at run
// time.
template <int Bytes>
class Picks;

#if defined(__AVX512F__)
inline constexpr int widest_shuffle = 64;

template <>
class Picks<64> {
 public:
  using Bits = __m512i;
  explicit Picks(const Shuffle& shuffle)
      : lanes_(_mm512_maskz_cvtepi8_epi32(0xffff, load_bytes<__m128i>(shuffle.picks))),
        taken_(_mm512_cmpge_epi32_mask(lanes_, Bits{})) {}
  Bits permuted(Bits from) const { return _mm512_maskz_permutexvar_epi32(0xffff, lanes_, from); }
  Bits blend(Bits others, Bits permuted) const { return _mm512_mask_mov_epi32(others, taken_, permuted); }
  Bits picked(Bits from) const { return _mm512_maskz_permutexvar_epi32(taken_, lanes_, from); }

 private:
  Bits lanes_;
  __mmask16 taken_;
};
#elif defined(__AVX2__)
inline constexpr int widest_shuffle = 32;
#elif defined(__aarch64__)
inline constexpr int widest_shuffle = 16;
#else
inline constexpr int widest_shuffle = 0;
#endif

#if defined(__AVX2__)
template <>
class Picks<32> {
 public:
  using Bits = __m256i;
  explicit Picks(const Shuffle& shuffle) : lanes_(_mm256_cvtepi8_epi32(load_bytes<__m128i>(shuffle.picks))) {}
  Bits permuted(Bits from) const { return _mm256_permutevar8x32_epi32(from, lanes_); }
  Bits blend(Bits others, Bits permuted) const {
    return Bits(_mm256_blendv_ps(__m256(permuted), __m256(others), __m256(lanes_)));
  }
  Bits picked(Bits from) const { return _mm256_andnot_si256(_mm256_srai_epi32(lanes_, 31), permuted(from)); }

 private:
  Bits lanes_;
};

template <>
class Picks<16> {
 public:
  using Bits = __m128i;
  explicit Picks(const Shuffle& shuffle) : lanes_(load_bytes<Bits>(shuffle.picks)) {}
  Bits permuted(Bits from) const { return _mm_shuffle_epi8(from, lanes_); }
  Bits blend(Bits others, Bits permuted) const { return _mm_blendv_epi8(permuted, others, lanes_); }
  Bits picked(Bits from) const { return permuted(from); }

 private:
  Bits lanes_;
};
#elif defined(__aarch64__)
template <>
class Picks<16> {
 public:
  using Bits = uint8x16_t;
  explicit Picks(const Shuffle& shuffle) : lanes_(load_bytes<Bits>(shuffle.picks)) {}
  Bits permuted(Bits from) const { return vqtbl1q_u8(from, lanes_); }
  Bits blend(Bits others, Bits permuted) const {
    return vbslq_u8(vcltzq_s8(vreinterpretq_s8_u8(lanes_)), others, permuted);
  }
  Bits picked(Bits from) const { return permuted(from); }

 private:
  Bits lanes_;
};
#endif

// Makes the vector that begins with `shuffle` in a group of rows, and returns the next vector's first shuffle.
template <class T, int Bytes>
[[gnu::always_inline]] inline const Shuffle* make_vector(const Shuffle* shuffle, Byte* const* targets,
                                                         const Byte* const* sources, bool fills,
                                                         typename Picks<Bytes>::Bits fill) {
  using Bits = typename Picks<Bytes>::Bits;
  const int64_t to = shuffle->to;
  const auto loaded = [&](int i) { return load_bytes<Bits>(sources[i] + shuffle->from); };
  Bits results[row_group];
  const Picks<Bytes> first(*shuffle);
  for (int i = 0; i < row_group; ++i) results[i] = folds<T> ? first.picked(loaded(i)) : first.permuted(loaded(i));
  if (!folds<T> && fills) {
    for (Bits& result : results) result = first.blend(fill, result);
  }
  for (int64_t left = shuffle++->further_shuffles; left > 0; --left, ++shuffle) {
    const Picks<Bytes> picks(*shuffle);
    for (int i = 0; i < row_group; ++i) {
      if constexpr (folds<T>) {
        using Reals = Pack<T, Bytes>;
        results[i] = Bits(Reals(results[i]) + Reals(picks.picked(loaded(i))));
      } else {
        results[i] = picks.blend(results[i], picks.permuted(loaded(i)));
      }
    }
  }
  for (int i = 0; i < row_group; ++i) store_bytes(targets[i] + to, results[i]);
  return shuffle;
}

// Makes `count` rows, in whole groups, each `to[i]` from `from[i]`.
template <class T, int Bytes>
[[gnu::noinline]] void replay(const RowProgram& program, Byte* const* to, const Byte* const* from, int64_t count,
                              const Byte* fill) {
  const auto filled = load_bytes<typename Picks<Bytes>::Bits>(fill);
  const Shuffle* const end = program.end;
  const bool fills = program.fills;
  for (int64_t first = 0; first < count; first += row_group) {
    Byte* targets[row_group];
    const Byte* sources[row_group];
    for (int i = 0; i < row_group; ++i) {
      targets[i] = to[first + i];
      sources[i] = from[first + i];
    }
    for (const Shuffle* shuffle = program.begin; shuffle < end;) {
      // Once for each cache line of the target. Folding reads more than it writes.
      constexpr int64_t distance = 1 << 9;
      for (int i = 0; i < row_group; ++i) {
        __builtin_prefetch(targets[i] + shuffle->to + distance);
        __builtin_prefetch(sources[i] + shuffle->near + distance);
        if (folds<T>) __builtin_prefetch(sources[i] + shuffle->near + distance + cache_line);
      }
#pragma GCC unroll 2
      for (int made = 0; made < cache_line; made += Bytes) {
        shuffle = make_vector<T, Bytes>(shuffle, targets, sources, fills, filled);
        if (shuffle == end) break;
      }
    }
  }
}

// Sums a row's sources, several vectors at a time. Those past the end fall back on the row's last vector.
template <class T, int Bytes>
[[gnu::always_inline]] inline void sum_sources(Byte* to, const Row& row, int64_t bytes) {
  constexpr int64_t together = 4;
  for (int64_t first = 0; first < bytes; first += together * Bytes) {
    const auto at = [&](int64_t i) { return lesser(first + i * Bytes, bytes - Bytes); };
    Pack<T, Bytes> sums[together];
    for (int i = 0; i < together; ++i) sums[i] = load_bytes<Pack<T, Bytes>>(row.source(0) + at(i));
    for (int64_t source = 1; source < row.source_count; ++source) {
      for (int i = 0; i < together; ++i) sums[i] += load_bytes<Pack<T, Bytes>>(row.source(source) + at(i));
    }
    for (int i = 0; i < together; ++i) store_bytes(to + at(i), sums[i]);
  }
}

[[gnu::always_inline]] inline void copy_run(Byte* to, const Byte* from, const Segment& run) {
  if (run.action == Action::Stream) return stream_bytes(to + run.to, from + run.from, run.length);
  if (run.length > 0) move_bytes<Action::Copy>(to + run.to, from + run.from, run.length);
}

// The rows of a group come from equal shares of the range, so each walks through memory in order, as prefetching needs.
// A batch of groups first gets one source for each row, with several summed into scratch memory, so that those stores
// have landed by the time that the program reads across them.
template <class T, int Bytes>
void replay_rows(const TargetRows& rows, int64_t begin, int64_t end, const RowProgram& program) {
  constexpr int64_t most_rows = 64;
  alignas(cache_line) Byte scratch[folds<T> ? row_group * longest_shuffled_row : 1];
  const int64_t scratch_row = round_up(rows.source.row, Bytes);
  const int64_t batch = lesser(round_up(longest_shuffled_row / 2 / scratch_row + 1, row_group), most_rows);
  const int64_t share = ceil_div(end - begin, row_group);
  RowCursor cursors[row_group];
  for (int i = 0; i < row_group; ++i) cursors[i] = {rows, begin + i * share};
  for (int64_t step = 0; step < share;) {
    Byte* to[most_rows];
    const Byte* from[most_rows];
    int64_t count = 0;
    for (; count + row_group <= batch && step < share; ++step) {
      for (int i = 0; i < row_group && begin + i * share + step < end; ++i) {
        const Row row = cursors[i].next(rows);
        if (row.source_count == 0) {
          move_bytes<Action::Fill>(row.to, rows.fill, rows.target.row);
          continue;
        }
        to[count] = row.to;
        from[count] = row.source(0);
        if constexpr (folds<T>) {
          if (row.source_count > 1) {
            sum_sources<T, Bytes>(scratch + count * scratch_row, row, rows.source.row);
            from[count] = scratch + count * scratch_row;
          }
        }
        copy_run(to[count], from[count], program.run);
        ++count;
      }
    }
    // A group that is not full makes its last row again.
    for (; count % row_group != 0; ++count) {
      to[count] = to[count - 1];
      from[count] = from[count - 1];
    }
    replay<T, Bytes>(program, to, from, count, rows.fill);
  }
  end_streaming();
}

template <class T, int Bytes = widest_shuffle>
void rows_by_shuffles(const TargetRows& rows, int64_t begin, int64_t end, const RowProgram& program) {
  if constexpr (Bytes >= narrowest_shuffle) {
    if (program.vector_bytes == Bytes) return replay_rows<T, Bytes>(rows, begin, end, program);
    rows_by_shuffles<T, Bytes / 2>(rows, begin, end, program);
  }
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

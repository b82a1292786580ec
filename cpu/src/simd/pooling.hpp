#pragma once

// Max pooling and its derivatives on channels-last pixels. The vectors run along the channels, or in the forward pass
// of few channels along the line of outputs. `argmax` stores a tap's index as a T, so it is compared and selected
// in the same lanes as the values.

#include <limits>
#include <utility>

#include "cpu/src/simd/pick_lanes.hpp"
#include "cpu/src/simd/pooling_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Loads `count` elements that lie `step` apart, and stores them side by side. It reads nothing after the last of them.
template <class T>
struct Spaced {
  Vector<T> load(const T* from) const {
    using Lanes [[gnu::vector_size(sizeof(Vector<T>))]] = T;
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return __builtin_bit_cast(Vector<T>, (Lanes{from[lesser<int64_t>(Lane, count - 1) * step]...}));
    }(std::make_integer_sequence<int, lanes<T>>());
  }
  void store(T* to, Vector<T> value) const {
    count == lanes<T> ? Whole<T>{}.store(to, value) : Partial<T>{count}.store(to, value);
  }

  int64_t step;
  int64_t count;
};

// The same for small steps. It loads whole vectors, and each overrides the lanes whose elements lie in it or later.
template <class T>
struct CloselySpaced : Spaced<T> {
  static constexpr int words = sizeof(T) / 4;

  CloselySpaced(int64_t step, int64_t count) : Spaced<T>{step, count}, span((count - 1) * step + 1) {
    for (int word = 0; word < lanes<float>; ++word) picks[word] = word;
    picks = picks / words * static_cast<int>(step * words) + picks % words;
  }

  Vector<T> load(const T* from) const {
    const Vector<T> none(0);
    if (span < lanes<T>) return pick_lanes<T>(Partial<T>{span}.load(from), picks, none);
    Vector<T> picked = pick_lanes<T>(Whole<T>{}.load(from), picks, none);
    for (int64_t next = lanes<T>; next < span; next += lanes<T>) {
      const int64_t at = lesser(next, span - lanes<T>);
      picked = pick_lanes<T>(Whole<T>{}.load(from + at), picks - static_cast<int>(at * words), picked);
    }
    return picked;
  }

  int64_t span;
  Picks picks = {};
};

// Pools `Count` vectors in a row, and stores them at `at`. Of equal values the first wins, and a NaN beats any number.
template <int Count, class T, class Access>
[[gnu::always_inline]] inline void pool_vectors(T* out, T* argmax, int64_t at, const T* in, const WindowLine& line,
                                                const Access& access) {
  Vector<T> best[Count];
  Vector<T> chosen[Count];
  const Tap* tap = line.taps;
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    best[i] = access.load(in + tap->offset + i * lanes<T>);
    chosen[i] = Vector<T>(static_cast<T>(tap->index));
  }
  while (++tap != line.taps + line.tap_count) {
    const Vector<T> index(static_cast<T>(tap->index));
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) {
      const Vector<T> value = access.load(in + tap->offset + i * lanes<T>);
      const auto wins = (value > best[i]) | xsimd::isnan(value);
      best[i] = xsimd::select(wins, value, best[i]);
      chosen[i] = xsimd::select(wins, index, chosen[i]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    access.store(out + at + i * lanes<T>, best[i]);
    if (argmax != nullptr) access.store(argmax + at + i * lanes<T>, chosen[i]);
  }
}

// A line of single elements, with a window in each lane. The last vector moves back to overlap the one before it.
template <class T, class Access>
void pool_along_line(T* out, T* argmax, const T* in, const WindowLine line, const Access access) {
  for (int64_t next = 0; next < line.count; next += lanes<T>) {
    const int64_t pixel = greater<int64_t>(lesser(next, line.count - lanes<T>), 0);
    pool_vectors<1>(out, argmax, pixel, in + pixel * line.stride, line, access);
  }
}

template <class T>
void max_pool(T* out, T* argmax, const T* in, const WindowLine& line_ref) {
  const WindowLine line = line_ref;
  const int64_t channels = line.channels;
  // A dilated window can miss the input altogether.
  if (line.tap_count == 0) {
    for (int64_t i = 0; i < line.count * channels; ++i) {
      out[i] = -std::numeric_limits<T>::infinity();
      if (argmax != nullptr) argmax[i] = -1;
    }
    return;
  }
  // With a stride of 1, the windows of all channels lie side by side.
  if (line.stride == 1 && channels < lanes<T> && line.count * channels >= lanes<T>)
    return pool_along_line(out, argmax, in, {line.taps, line.tap_count, line.count * channels, 1, 1}, Whole<T>{});
  if (channels == 1 && line.count > 2) {
    const int64_t count = lesser(line.count, lanes<T>);
    if constexpr (can_pick_lanes) {
      if (line.stride <= lanes<T> / 2)
        return pool_along_line(out, argmax, in, line, CloselySpaced<T>(line.stride, count));
    }
    return pool_along_line(out, argmax, in, line, Spaced<T>{line.stride, count});
  }
  constexpr int block = vector_registers / 8;
  for (int64_t pixel = 0; pixel < line.count; ++pixel) {
    const T* window = in + pixel * line.stride * channels;
    int64_t first = 0;
    for (; first + block * lanes<T> <= channels; first += block * lanes<T>)
      pool_vectors<block>(out, argmax, pixel * channels + first, window + first, line, Whole<T>{});
    for_each_vector<T>(channels - first, [&](int64_t channel, auto access) {
      pool_vectors<1>(out, argmax, pixel * channels + first + channel, window + first + channel, line, access);
    });
  }
}

// Each row gets the sum of `in` over those of its taps that `argmax` names. In max-pool backward, a row is an input
// pixel and its taps lead to the windows that cover it, each with its own argmax. In the gather, a row is an output
// pixel, and its one argmax picks a tap of its window.
template <class T, bool Backward>
void sum_at_argmax(T* out, const T* in, const T* argmax, const IndirectRows& rows_ref, int64_t channels) {
  const IndirectRows rows = rows_ref;
  // Where windows do not overlap, an input lies in a single window, so there is nothing to sum.
  if (Backward && rows.tap_count == 1) {
    const Vector<T> own(static_cast<T>(rows.taps[0].index));
    const int64_t offset = rows.taps[0].offset;
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t source = rows.sources[row] + offset;
      T* to = out + rows.targets[row];
      for_each_vector<T>(channels, [&](int64_t channel, auto access) {
        access.store(to + channel, xsimd::select(access.load(argmax + source + channel) == own,
                                                 access.load(in + source + channel), Vector<T>(0)));
      });
    }
    return;
  }
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t source = rows.sources[row];
    const int64_t target = rows.targets[row];
    for_each_vector<T>(channels, [&](int64_t channel, auto access) {
      Vector<T> sum(0);
      for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
        const int64_t at = source + tap->offset + channel;
        const Vector<T> chosen = access.load(argmax + (Backward ? at : target + channel));
        sum += xsimd::select(chosen == Vector<T>(static_cast<T>(tap->index)), access.load(in + at), Vector<T>(0));
      }
      access.store(out + target + channel, sum);
    });
  }
}

template <class T>
inline constexpr RealPoolingKernels<T> real_pooling_table{.max_pool = max_pool<T>,
                                                          .max_pool_backward = sum_at_argmax<T, /*Backward=*/true>,
                                                          .max_pool_gather = sum_at_argmax<T, /*Backward=*/false>};

inline constexpr PoolingKernels pooling_table{.real = {real_pooling_table<float>, real_pooling_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Max pooling and its derivatives on channels-last pixels. The vectors run along the channels. In the forward pass of
// few channels they run along a line of outputs, across lines, or along a long window. `argmax` stores a tap's index as
// a T, so it is compared and selected in the same lanes as the values.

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

  [[gnu::always_inline]] CloselySpaced(int64_t step, int64_t count)
      : Spaced<T>{step, count}, span((count - 1) * step + 1) {
    for (int word = 0; word < lanes<float>; ++word) picks[word] = word;
    picks = picks / words * static_cast<int>(step * words) + picks % words;
  }

  [[gnu::always_inline]] Vector<T> load(const T* from) const {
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
  WordPicks picks = {};
};

// Pools `Count` vectors in a row, and stores them at `at`. Of equal values the first wins, and a NaN beats any number.
template <int Count, class T, class Access>
[[gnu::always_inline]] inline void pool_vectors(T* out, T* argmax, int64_t at, const T* in, const WindowLines& windows,
                                                const Access& access) {
  Vector<T> best[Count];
  Vector<T> chosen[Count];
  const Tap* tap = windows.taps;
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    best[i] = access.load(in + tap->offset + i * lanes<T>);
    chosen[i] = Vector<T>(static_cast<T>(tap->index));
  }
  while (++tap != windows.taps + windows.tap_count) {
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

// Lines of single elements, with a window in each lane. The last vector moves back to overlap the one before it.
template <class T, class Access>
[[gnu::always_inline]] inline void pool_along_lines(T* out, T* argmax, const T* in, const WindowLines windows,
                                                    const Access access) {
  for (int64_t line = 0; line < windows.lines; ++line) {
    for (int64_t next = 0; next < windows.count; next += lanes<T>) {
      const int64_t pixel = greater<int64_t>(lesser(next, windows.count - lanes<T>), 0);
      pool_vectors<1>(out, argmax, line * windows.out_pitch + pixel,
                      in + line * windows.in_pitch + pixel * windows.stride, windows, access);
    }
  }
}

// The same with the stride as a constant, so that its shuffles are too. The lines must fill a vector.
template <int Stride, class T>
[[gnu::noinline]] void pool_with_stride(T* out, T* argmax, const T* in, const WindowLines& windows) {
  pool_along_lines(out, argmax, in, windows, CloselySpaced<T>(Stride, lanes<T>));
}

// One long window of single elements, with a tap in each lane. Its runs must fill a vector.
template <class T>
void pool_along_taps(T* out, T* argmax, const T* in, const WindowLines& windows) {
  T numbers[lanes<T>];
  for (int lane = 0; lane < lanes<T>; ++lane) numbers[lane] = static_cast<T>(lane);
  const Vector<T> steps = Whole<T>{}.load(numbers);
  Vector<T> best = Whole<T>{}.load(in + windows.taps->offset);
  Vector<T> chosen = steps + static_cast<T>(windows.taps->index);
  for (const Tap* run = windows.taps; run != windows.taps + windows.tap_count; run += windows.tap_run) {
    for (int64_t next = 0; next < windows.tap_run; next += lanes<T>) {
      const int64_t tap = lesser(next, windows.tap_run - lanes<T>);
      const Vector<T> value = Whole<T>{}.load(in + run->offset + tap);
      const auto wins = (value > best) | xsimd::isnan(value);
      best = xsimd::select(wins, value, best);
      chosen = xsimd::select(wins, steps + static_cast<T>(run->index + tap), chosen);
    }
  }
  T values[lanes<T>];
  Whole<T>{}.store(values, best);
  Whole<T>{}.store(numbers, chosen);
  int winner = 0;
  for (int lane = 1; lane < lanes<T>; ++lane) {
    const bool later = numbers[lane] > numbers[winner];
    const bool wins = __builtin_isnan(values[lane])
                          ? later || !__builtin_isnan(values[winner])
                          : values[lane] > values[winner] || (values[lane] == values[winner] && !later);
    if (wins) winner = lane;
  }
  *out = values[winner];
  if (argmax != nullptr) *argmax = numbers[winner];
}

// One column of single elements, with a line in each lane.
template <class T>
[[gnu::noinline]] void pool_across_lines(T* out, T* argmax, const T* in, const WindowLines windows) {
  for (int64_t line = 0; line < windows.lines; line += lanes<T>) {
    const int64_t count = lesser(windows.lines - line, lanes<T>);
    T maxima[lanes<T>];
    T taps[lanes<T>];
    pool_vectors<1>(maxima, taps, 0, in + line * windows.in_pitch, windows, Spaced<T>{windows.in_pitch, count});
    for (int64_t lane = 0; lane < count; ++lane) {
      out[(line + lane) * windows.out_pitch] = maxima[lane];
      if (argmax != nullptr) argmax[(line + lane) * windows.out_pitch] = taps[lane];
    }
  }
}

template <class T>
[[gnu::noinline]] void pool_along_channels(T* out, T* argmax, const T* in, const WindowLines windows) {
  constexpr int block = vector_registers / 8;
  const int64_t channels = windows.channels;
  for (int64_t line = 0; line < windows.lines; ++line) {
    for (int64_t pixel = 0; pixel < windows.count; ++pixel) {
      const T* from = in + line * windows.in_pitch + pixel * windows.stride * channels;
      const int64_t at = line * windows.out_pitch + pixel * channels;
      int64_t first = 0;
      for (; first + block * lanes<T> <= channels; first += block * lanes<T>)
        pool_vectors<block>(out, argmax, at + first, from + first, windows, Whole<T>{});
      for_each_vector<T>(channels - first, [&](int64_t channel, auto access) {
        pool_vectors<1>(out, argmax, at + first + channel, from + first + channel, windows, access);
      });
    }
  }
}

template <class T>
void max_pool(T* out, T* argmax, const T* in, const WindowLines& windows) {
  const int64_t elements = windows.count * windows.channels;
  // A dilated window can miss the input altogether.
  if (windows.tap_count == 0) {
    for (int64_t line = 0; line < windows.lines; ++line) {
      for (int64_t i = line * windows.out_pitch; i < line * windows.out_pitch + elements; ++i) {
        out[i] = -std::numeric_limits<T>::infinity();
        if (argmax != nullptr) argmax[i] = -1;
      }
    }
    return;
  }
  // With a stride of 1, the windows of all channels lie side by side.
  if (windows.stride == 1 && windows.channels < lanes<T> && elements >= lanes<T>) {
    WindowLines flat = windows;
    flat.count = elements;
    return pool_along_lines(out, argmax, in, flat, Whole<T>{});
  }
  const bool far_apart = windows.stride > lanes<T> / 2 || windows.count < lanes<T> / 2;
  if (far_apart && windows.tap_run >= lanes<T> && windows.tap_count >= 8 * lanes<T>) {
    for (int64_t line = 0; line < windows.lines; ++line) {
      for (int64_t pixel = 0; pixel < windows.count; ++pixel) {
        const int64_t at = line * windows.out_pitch + pixel;
        pool_along_taps(out + at, argmax ? argmax + at : nullptr, in + line * windows.in_pitch + pixel * windows.stride,
                        windows);
      }
    }
    return;
  }
  if (elements == 1 && windows.lines >= lanes<T> / 2) return pool_across_lines(out, argmax, in, windows);
  if (windows.channels > 1 || windows.count <= 2) return pool_along_channels(out, argmax, in, windows);
  const int64_t count = lesser(windows.count, lanes<T>);
  if constexpr (can_pick_lanes) {
    if (count == lanes<T> && windows.stride == 2) return pool_with_stride<2>(out, argmax, in, windows);
    if (count == lanes<T> && windows.stride == 3) return pool_with_stride<3>(out, argmax, in, windows);
    if (count == lanes<T> && windows.stride == 4) return pool_with_stride<4>(out, argmax, in, windows);
    if (windows.stride <= lanes<T> / 2)
      return pool_along_lines(out, argmax, in, windows, CloselySpaced<T>(windows.stride, count));
  }
  pool_along_lines(out, argmax, in, windows, Spaced<T>{windows.stride, count});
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

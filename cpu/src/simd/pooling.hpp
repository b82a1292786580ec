#pragma once

// Max pooling and its derivatives on channels-last pixels, with the vectors running along the channels. `argmax` stores
// a tap's index as a T, so it is compared and selected in the same lanes as the values.

#include <limits>

#include "cpu/src/simd/pooling_kernels.hpp"
#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/elementwise.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Of equal values the first wins, and a NaN beats any number.
template <class T>
void max_pool(T* out, T* argmax, const T* in, const IndirectRows& rows_ref, int64_t channels) {
  const IndirectRows rows = rows_ref;
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  const auto first_tap = static_cast<T>(rows.tap_count > 0 ? rows.taps[0].index : -1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t source = rows.sources[row];
    const int64_t target = rows.targets[row];
    for_each_vector<T>(channels, [&](int64_t channel, auto access) {
      Vector<T> best(lowest);
      Vector<T> chosen(first_tap);
      for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
        const Vector<T> value = access.load(in + source + tap->offset + channel);
        const auto wins = (value > best) | xsimd::isnan(value);
        best = xsimd::select(wins, value, best);
        chosen = xsimd::select(wins, Vector<T>(static_cast<T>(tap->index)), chosen);
      }
      access.store(out + target + channel, best);
      access.store(argmax + target + channel, chosen);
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

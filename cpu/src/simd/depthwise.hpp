#pragma once

// Depthwise convolution on channels-last pixels, with weights of shape (taps, channels). Channels do not mix, so the
// vectors run along them and each tap is one multiply-add. `depthwise` works on four pixels at a time, and
// `depthwise_weight_grad` on four taps.

#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Independent sums in flight, to hide the latency of a multiply-add.
inline constexpr int depthwise_sums = 4;

template <class T>
void depthwise(T* out, const T* in, const T* weights, const T* bias, const IndirectRows& rows_ref, int64_t channels) {
  const IndirectRows rows = rows_ref;
  for (int64_t row = 0; row < rows.count; row += depthwise_sums) {
    int64_t sources[depthwise_sums];
    int64_t targets[depthwise_sums];
    for (int i = 0; i < depthwise_sums; ++i) {
      // A group that reaches past the end repeats the last row, which stores the same values again.
      sources[i] = rows.sources[lesser(row + i, rows.count - 1)];
      targets[i] = rows.targets[lesser(row + i, rows.count - 1)];
    }
    for_each_vector<T>(channels, [&](int64_t channel, auto access) {
      Vector<T> sums[depthwise_sums];
      for (Vector<T>& sum : sums) sum = bias != nullptr ? access.load(bias + channel) : Vector<T>(0);
      for (const Tap* tap = rows.taps; tap != rows.taps + rows.tap_count; ++tap) {
        const Vector<T> weight = access.load(weights + tap->index * channels + channel);
        for (int i = 0; i < depthwise_sums; ++i)
          sums[i] = xsimd::fma(access.load(in + sources[i] + tap->offset + channel), weight, sums[i]);
      }
      for (int i = 0; i < depthwise_sums; ++i) access.store(out + targets[i] + channel, sums[i]);
    });
  }
}

template <class T>
void depthwise_weight_grad(T* sums, const T* in, const T* grad, const IndirectRows& rows_ref, int64_t channels) {
  const IndirectRows rows = rows_ref;
  for_each_vector<T>(channels, [&](int64_t channel, auto access) {
    for (int64_t tap = 0; tap < rows.tap_count; tap += depthwise_sums) {
      const T* shifted[depthwise_sums];
      Vector<T> parts[depthwise_sums];
      for (int i = 0; i < depthwise_sums; ++i) {
        shifted[i] = in + rows.taps[lesser(tap + i, rows.tap_count - 1)].offset + channel;
        parts[i] = Vector<T>(0);
      }
      for (int64_t row = 0; row < rows.count; ++row) {
        const Vector<T> upstream = access.load(grad + rows.targets[row] + channel);
        for (int i = 0; i < depthwise_sums; ++i)
          parts[i] = xsimd::fma(access.load(shifted[i] + rows.sources[row]), upstream, parts[i]);
      }
      for (int i = 0; i < depthwise_sums; ++i) {
        if (tap + i == rows.tap_count) break;
        T* sum = sums + rows.taps[tap + i].index * channels + channel;
        access.store(sum, access.load(sum) + parts[i]);
      }
    }
  });
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

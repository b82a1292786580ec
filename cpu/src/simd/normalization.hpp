#pragma once

// The passes of a norm over one ChannelSpan, for y = (x - mean) * scale + shift with any Rectifier. The per-channel
// values are repeated to a whole number of vectors, so any channel count fills the lanes, and `channel` below is a
// position within that period.

#include "cpu/src/simd/norm_rows.hpp"
#include "cpu/src/simd/normalization_kernels.hpp"
#include "cpu/src/simd/vector.hpp"
#include "framework/src/kernels/elementwise.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Calls `body(index, channel, access)` for each vector of the span.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_channel_vector(const ChannelSpan<T>& span, const Body& body) {
  for (int64_t start = 0; start < span.count; start += span.period) {
    for_each_vector<T>(lesser(span.period, span.count - start),
                       [&](int64_t channel, auto access) { body(start + channel, channel, access); });
  }
}

template <class T, class Access>
[[gnu::always_inline]] inline Vector<T> centred(const ChannelSpan<T>& span, int64_t index, int64_t channel,
                                                Access access) {
  return access.load(span.in + index) - access.load(span.mean + channel);
}

template <class T, class Access>
[[gnu::always_inline]] inline Vector<T> scaled(const ChannelSpan<T>& span, Vector<T> centred, int64_t channel,
                                               Access access) {
  return xsimd::fma(centred, access.load(span.scale + channel), access.load(span.shift + channel));
}

// The gradient before the ReLU. The ReLU's input is computed again, which is cheaper than reading it from memory.
template <class T, class Access>
[[gnu::always_inline]] inline Vector<T> gated_grad(const ChannelSpan<T>& span, Vector<T> centred, int64_t index,
                                                   int64_t channel, Access access) {
  const Vector<T> grad = access.load(span.grad + index);
  return span.rectifier.applies ? span.rectifier.backward(grad, scaled(span, centred, channel, access)) : grad;
}

template <class T, bool OfGradient>
void channel_sums(T* sum, T* centred_sum, const ChannelSpan<T>& span_ref) {
  const ChannelSpan<T> span = span_ref;
  for (int64_t channel = 0; channel < span.period; ++channel) sum[channel] = centred_sum[channel] = 0;
  for_each_channel_vector(span, [&](int64_t index, int64_t channel, auto access) {
    const Vector<T> x = centred(span, index, channel, access);
    const Vector<T> term = OfGradient ? gated_grad(span, x, index, channel, access) : x;
    access.store(sum + channel, access.load(sum + channel) + term);
    access.store(centred_sum + channel, xsimd::fma(term, x, access.load(centred_sum + channel)));
  });
}

// The pivot is the mean of every eighth pixel, which cannot be more than three standard deviations from that of all.
template <class T>
[[gnu::flatten]] void pixel_moment_sums(T* pivots, T* sums, T* square_sums, const ListedPixels<T>& pixels_ref) {
  constexpr int sampling = 8;
  constexpr int ways = 4;
  const ListedPixels<T> pixels = pixels_ref;
  const Vector<T> share(1 / static_cast<T>(greater<int64_t>(ceil_div(pixels.count, sampling), 1)));
  for_each_vector<T>(pixels.channels, [&](int64_t channel, auto access) {
    const auto load = [&](int64_t pixel) { return access.load(pixels.in + channel + pixels.offsets[pixel]); };
    Vector<T> pivot(0);
    for (int64_t pixel = 0; pixel < pixels.count; pixel += sampling) pivot += load(pixel) * share;
    Vector<T> sum[ways] = {T(0), T(0), T(0), T(0)};
    Vector<T> square_sum[ways] = {T(0), T(0), T(0), T(0)};
    const auto add = [&](int64_t pixel, int way) {
      const Vector<T> distance = load(pixel) - pivot;
      sum[way] += distance;
      square_sum[way] = xsimd::fma(distance, distance, square_sum[way]);
    };
    int64_t pixel = 0;
    for (; pixel + ways <= pixels.count; pixel += ways) {
#pragma GCC unroll 4
      for (int way = 0; way < ways; ++way) add(pixel + way, way);
    }
    for (; pixel < pixels.count; ++pixel) add(pixel, 0);
    access.store(pivots + channel, pivot);
    access.store(sums + channel, (sum[0] + sum[1]) + (sum[2] + sum[3]));
    access.store(square_sums + channel, (square_sum[0] + square_sum[1]) + (square_sum[2] + square_sum[3]));
  });
}

template <class T>
void normalize(T* out, const ChannelSpan<T>& span_ref) {
  const ChannelSpan<T> span = span_ref;
  for_each_channel_vector(span, [&](int64_t index, int64_t channel, auto access) {
    const Vector<T> y = scaled(span, centred(span, index, channel, access), channel, access);
    access.store(out + index, span.rectifier(y));
  });
}

template <class T>
void normalize_backward(T* out, const ChannelSpan<T>& span_ref, const T* slope, const T* offset) {
  const ChannelSpan<T> span = span_ref;
  for_each_channel_vector(span, [&](int64_t index, int64_t channel, auto access) {
    const Vector<T> x = centred(span, index, channel, access);
    const Vector<T> through_moments = xsimd::fma(x, access.load(slope + channel), access.load(offset + channel));
    access.store(out + index, xsimd::fma(gated_grad(span, x, index, channel, access), access.load(span.scale + channel),
                                         through_moments));
  });
}

template <class T>
inline constexpr RealNormalizationKernels<T> real_normalization_table{
    .moment_sums = channel_sums<T, /*OfGradient=*/false>,
    .gradient_sums = channel_sums<T, /*OfGradient=*/true>,
    .normalize = normalize<T>,
    .normalize_backward = normalize_backward<T>,
    .row_moment_sums = row_moment_sums<T>,
    .row_gradient_sums = row_gradient_sums<T>,
    .normalize_rows = normalize_rows<T>,
    .normalize_rows_backward = normalize_rows_backward<T>,
    .pixel_moment_sums = pixel_moment_sums<T>,
    .layer_norm = layer_norm<T>,
    .layer_norm_backward = layer_norm_backward<T>};

inline constexpr NormalizationKernels normalization_table{
    .real = {real_normalization_table<float>, real_normalization_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

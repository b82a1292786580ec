#pragma once

// Softmax and its relatives, on a tile of whole lines. A line's maximum is subtracted first, so that no exponential
// overflows. A NaN reaches the whole line through the sum.

#include "cpu/src/simd/lines.hpp"
#include "cpu/src/simd/softmax_kernels.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Calls `body(lines, first)`, where `first` is the number of the first of those lines.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_lines(const LineTile<T>& tile, const Body& body) {
  for (int64_t first = 0; first < tile.lines; first += tile.along ? 1 : lanes<T>) {
    body(tile.along ? Lines<T>::along(first * tile.length, tile.length)
                    : Lines<T>::across(first, tile.length, tile.lines, tile.lines - first),
         first);
  }
}

template <class T>
[[gnu::flatten]] void softmax(const LineTile<T>& tile_ref, T spread, const T* factors) {
  using V = Vector<T>;
  const LineTile<T> tile = tile_ref;
  for_each_lines(tile, [&](Lines<T> lines, int64_t first) {
    const V largest = lines.max(tile.in);
    const V total = lines.sum([&](int64_t at, auto access) {
      const V weight = formula::decay(access.keep(access.load(tile.in + at) - largest, V(0)));
      access.store(tile.out + at, weight);
      return weight;
    });
    const V factor = factors != nullptr ? lines.load_each(factors + first) : V(1);
    const V scale = factor / total;
    const V shift = factor * V(spread);
    lines.for_each([&](int64_t at, auto access) {
      access.store(tile.out + at, xsimd::fms(access.load(tile.out + at), scale, shift));
    });
  });
}

template <class T>
[[gnu::flatten]] void softmax_backward(const LineTile<T>& tile_ref) {
  const LineTile<T> tile = tile_ref;
  for_each_lines(tile, [&](Lines<T> lines, int64_t /*first*/) {
    const Vector<T> mean =
        lines.sum([&](int64_t at, auto access) { return access.load(tile.grad + at) * access.load(tile.in + at); });
    lines.for_each([&](int64_t at, auto access) {
      access.store(tile.out + at, access.load(tile.in + at) * (access.load(tile.grad + at) - mean));
    });
  });
}

template <class T>
[[gnu::flatten]] void log_softmax_backward(const LineTile<T>& tile_ref) {
  const LineTile<T> tile = tile_ref;
  for_each_lines(tile, [&](Lines<T> lines, int64_t /*first*/) {
    const Vector<T> total = lines.sum([&](int64_t at, auto access) { return access.load(tile.grad + at); });
    lines.for_each([&](int64_t at, auto access) {
      access.store(tile.out + at, access.load(tile.grad + at) - formula::decay(access.load(tile.in + at)) * total);
    });
  });
}

template <class T>
[[gnu::flatten, gnu::noinline]] void log_sum_exp(const LineTile<T>& tile_ref, T* largest, T* log_sum, T* mean) {
  using V = Vector<T>;
  const LineTile<T> tile = tile_ref;
  for_each_lines(tile, [&](Lines<T> lines, int64_t first) {
    const V top = lines.max(tile.in);
    const VectorPair<T> sums = lines.sums([&](int64_t at, auto access) {
      const V shifted = access.keep(access.load(tile.in + at) - top, V(0));
      return VectorPair<T>{formula::decay(shifted), shifted};
    });
    // The next lines overwrite the lanes that are not these lines' own.
    top.store_unaligned(largest + first);
    sums.first.store_unaligned(log_sum + first);
    sums.second.store_unaligned(mean + first);
  });
  for (int64_t first = 0; first < tile.lines; first += lanes<T>) {
    const Clipped<T> access{tile.lines - first};
    access.store(log_sum + first, formula::logarithm(access.load(log_sum + first)));
    access.store(mean + first, access.load(mean + first) / V(static_cast<T>(tile.length)));
  }
}

template <class T>
[[gnu::flatten]] void log_softmax(const LineTile<T>& tile_ref) {
  const LineTile<T> tile = tile_ref;
  constexpr int64_t room = most_tile_lines + max_lanes;
  T largest[room], log_sums[room], means[room];
  log_sum_exp(tile, largest, log_sums, means);
  for_each_lines(tile, [&](Lines<T> lines, int64_t first) {
    const Vector<T> top = lines.load_each(largest + first);
    const Vector<T> log_sum = lines.load_each(log_sums + first);
    lines.for_each(
        [&](int64_t at, auto access) { access.store(tile.out + at, (access.load(tile.in + at) - top) - log_sum); });
  });
}

template <class T>
inline constexpr RealSoftmaxKernels<T> real_softmax_table{.softmax = softmax<T>,
                                                          .log_softmax = log_softmax<T>,
                                                          .softmax_backward = softmax_backward<T>,
                                                          .log_softmax_backward = log_softmax_backward<T>,
                                                          .log_sum_exp = log_sum_exp<T>};

inline constexpr SoftmaxKernels softmax_table{.real = {real_softmax_table<float>, real_softmax_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Depthwise convolution on lines of channels-last pixels. The vectors run along the channels, which mix only in small
// groups, by shuffles. A kernel takes a block of neighbouring outputs at a time, so that each pixel that it loads
// serves all the taps of a run.

#include "cpu/src/simd/depthwise_kernels.hpp"
#include "cpu/src/simd/pick_lanes.hpp"
#include "cpu/src/simd/prefetch.hpp"
#include "framework/src/kernels/functions.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Each length of run is compiled apart, which only floats repay.
template <class T, bool Grouped>
inline constexpr int longest_run = !std::is_same_v<T, float> ? 1
                                   : Grouped                 ? 3
                                                             : 7;

// Gives each lane the value of one member of its group.
template <class T, bool Grouped>
class Member {
 public:
  Member(int64_t group_size, int64_t member) {
    if constexpr (Grouped) {
      for (int lane = 0; lane < lanes<float>; ++lane) picks_[lane] = lane;
      picks_ = (picks_ & static_cast<int>(-group_size)) | static_cast<int>(member);
    }
  }

  Vector<T> operator()(Vector<T> values) const {
    if constexpr (Grouped) values = permute_lanes<T>(values, picks_);
    return in_register(values);
  }

 private:
  WordPicks picks_{};
};

// Calls `body<Taps>()` for the length of a run.
template <int Longest, class Body>
[[gnu::always_inline]] inline void with_run_length(int64_t taps, const Body& body) {
  if constexpr (Longest > 1) {
    if (taps < Longest) return with_run_length<Longest - (Longest > 3 ? 2 : 1)>(taps, body);
  }
  body.template operator()<Longest>();
}

// The channels from `channel` on of the pixel at `column`, in the line or outside it.
template <class T>
[[gnu::always_inline]] inline const T* pixel_at(const T* line, int64_t column, const T* outside, int64_t channel) {
  return (column < 0 ? outside : line + column) + channel;
}

template <class T, int Taps, class Access>
[[gnu::always_inline]] inline void load_taps(Vector<T> (&factors)[Taps], const T* weights, int64_t step,
                                             Access access) {
#pragma GCC unroll 7
  for (int tap = 0; tap < Taps; ++tap) factors[tap] = access.load(weights + tap * step);
}

// Notes where a block of outputs finds its pixels, run by run and line by line. That then serves all the channels.
template <class T>
[[gnu::noinline]] void list_pixels(const T** pixels, const DepthwiseLine<T>& work, int64_t first) {
  const T* const outside = work.outside;
  for (const TapRun* run = work.runs; run != work.runs + work.run_count; ++run) {
    const int64_t* columns = run->columns + first;
    const int64_t count = depthwise_block + run->taps - 1;
    for (const FilterLine<T>* line = work.lines; line != work.lines + work.line_count; ++line, pixels += count) {
      const T* const start = line->pixels;
      for (int64_t i = 0; i < count; ++i) pixels[i] = pixel_at(start, columns[i], outside, 0);
    }
  }
}

template <class T, bool Grouped>
[[gnu::flatten]] void depthwise_forward(T* out, const T* weights, const T* bias, const DepthwiseLine<T>& work_ref,
                                        const T** listed) {
  const DepthwiseLine<T> work = work_ref;
  for (int64_t first = work.begin; first < work.end; first += depthwise_block) {
    const int64_t count = work.end - first;
    list_pixels(listed, work_ref, first);
    for_each_vector<T>(work.channels, [&](int64_t channel, auto access) {
      prefetch_for(work.prefetcher, depthwise_block * lanes<T>);
      Vector<T> sums[depthwise_block];
      for (Vector<T>& sum : sums) sum = bias != nullptr ? access.load(bias + channel) : Vector<T>(0);
      const T* const* pixels = listed;
      for (const TapRun* run = work.runs; run != work.runs + work.run_count; ++run) {
        with_run_length<longest_run<T, Grouped>>(run->taps, [&]<int Taps>() {
          for (const FilterLine<T>* line = work.lines; line != work.lines + work.line_count; ++line) {
            const Member<T, Grouped> member(work.group_size, line->member);
            Vector<T> factors[Taps];
            load_taps(factors, weights + line->weights + run->weights + channel, work.tap_step, access);
#pragma GCC unroll 14
            for (int i = 0; i < depthwise_block + Taps - 1; ++i) {
              if (i == depthwise_block / 2 + Taps - 1 && count <= depthwise_block / 2) break;
              const Vector<T> value = member(access.load(pixels[i] + channel));
#pragma GCC unroll 7
              for (int tap = 0; tap < Taps; ++tap) {
                if (i >= tap && i - tap < depthwise_block)
                  sums[i - tap] = xsimd::fma(value, factors[tap], sums[i - tap]);
              }
            }
            pixels += depthwise_block + Taps - 1;
          }
        });
      }
      if (work.finish.clamps) {
        for (Vector<T>& sum : sums)
          sum = formula::clamped(sum, Vector<T>(work.finish.low), Vector<T>(work.finish.high));
      }
      T* to = out + first * work.channels + channel;
#pragma GCC unroll 8
      for (int i = 0; i < depthwise_block; ++i, to += work.channels) {
        if (i == count) break;
        access.store(to, sums[i]);
      }
    });
  }
}

template <class T, bool Grouped>
[[gnu::flatten]] void depthwise_input_grad(T* out, const T* weights, const DepthwiseLine<T>& work_ref) {
  const DepthwiseLine<T> work = work_ref;
  for (int64_t first = work.begin; first < work.end; first += depthwise_block) {
    const int64_t count = work.end - first;
    for (const TapRun* run = work.runs; run != work.runs + work.run_count; ++run) {
      const int64_t* columns = run->columns + first;
      with_run_length<longest_run<T, Grouped>>(run->taps, [&]<int Taps>() {
        for_each_vector<T>(work.channels, [&](int64_t channel, auto access) {
          if (run == work.runs) prefetch_for(work.prefetcher, depthwise_block * lanes<T>);
          Vector<T> sums[depthwise_block + Taps - 1];
          for (Vector<T>& sum : sums) sum = Vector<T>(0);
          for (const FilterLine<T>* line = work.lines; line != work.lines + work.line_count; ++line) {
            const Member<T, Grouped> member(work.group_size, line->member);
            Vector<T> factors[Taps];
            load_taps(factors, weights + line->weights + run->weights + channel, work.tap_step, access);
            const T* grad = line->pixels + first * work.channels + channel;
#pragma GCC unroll 8
            for (int i = 0; i < depthwise_block; ++i) {
              if (i == count) break;
              const Vector<T> value = member(access.load(grad + i * work.channels));
#pragma GCC unroll 7
              for (int tap = 0; tap < Taps; ++tap) sums[i + tap] = xsimd::fma(value, factors[tap], sums[i + tap]);
            }
          }
#pragma GCC unroll 14
          for (int i = 0; i < depthwise_block + Taps - 1; ++i) {
            if (i == count + Taps - 1) break;
            if (columns[i] >= 0)
              access.store(out + columns[i] + channel, access.load(out + columns[i] + channel) + sums[i]);
          }
        });
      });
    }
  }
}

template <class T, bool Grouped>
[[gnu::flatten]] void depthwise_weight_grad(T* sums, const T* grad, const DepthwiseLine<T>& work_ref) {
  const DepthwiseLine<T> work = work_ref;
  const int64_t share =
      ceil_div((work.end - work.begin) * lanes<T>, greater<int64_t>(work.run_count * work.line_count, 1));
  for (const TapRun* run = work.runs; run != work.runs + work.run_count; ++run) {
    with_run_length<longest_run<T, Grouped>>(run->taps, [&]<int Taps>() {
      // A short run keeps two sums for each tap, to hide the latency of a multiply-add.
      constexpr int ways = Taps < 5 ? 2 : 1;
      for_each_vector<T>(work.channels, [&](int64_t channel, auto access) {
        for (const FilterLine<T>* line = work.lines; line != work.lines + work.line_count; ++line) {
          const Member<T, Grouped> member(work.group_size, line->member);
          prefetch_for(work.prefetcher, share);
          Vector<T> parts[Taps][ways];
          for (auto& of_tap : parts) {
            for (Vector<T>& part : of_tap) part = Vector<T>(0);
          }
          for (int64_t first = work.begin; first < work.end; first += depthwise_block) {
            const auto input = [&](int i) {
              return member(access.load(pixel_at(line->pixels, run->columns[first + i], work.outside, channel)));
            };
            Vector<T> window[depthwise_block + Taps - 1];
#pragma GCC unroll 7
            for (int i = 0; i < Taps - 1; ++i) window[i] = input(i);
#pragma GCC unroll 8
            for (int i = 0; i < depthwise_block; ++i) {
              if (first + i == work.end) break;
              window[i + Taps - 1] = input(i + Taps - 1);
              const Vector<T> upstream = in_register(access.load(grad + (first + i) * work.channels + channel));
#pragma GCC unroll 7
              for (int tap = 0; tap < Taps; ++tap)
                parts[tap][i % ways] = xsimd::fma(window[i + tap], upstream, parts[tap][i % ways]);
            }
          }
#pragma GCC unroll 7
          for (int tap = 0; tap < Taps; ++tap) {
            T* sum = sums + line->weights + run->weights + tap * work.tap_step + channel;
            access.store(sum, access.load(sum) + (ways == 2 ? parts[tap][0] + parts[tap][ways - 1] : parts[tap][0]));
          }
        }
      });
    });
  }
}

template <class T, bool Grouped>
constexpr DepthwisePasses<T> depthwise_passes() {
  if constexpr (Grouped && !(can_pick_lanes && std::is_same_v<T, float>)) {
    return {};
  } else {
    return {.longest_run = longest_run<T, Grouped>,
            .forward = depthwise_forward<T, Grouped>,
            .weight_grad = depthwise_weight_grad<T, Grouped>,
            .input_grad = depthwise_input_grad<T, Grouped>};
  }
}

template <class T>
inline constexpr RealDepthwiseKernels<T> real_depthwise_table{depthwise_passes<T, false>(),
                                                              depthwise_passes<T, true>()};

inline constexpr DepthwiseKernels depthwise_table{.real = {real_depthwise_table<float>, real_depthwise_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

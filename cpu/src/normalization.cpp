// The passes of the norms over a channels-last array, seen as (instances, rows, channels), where a row is a pixel and
// an instance is a sample or the whole batch. Statistics are (instances, channels). Each instance is cut into spans of
// whole rows, which are the tasks. A span's sums are short enough for single precision, and the spans are then combined
// in double and in order, so the result does not depend on the number of threads.

#include <algorithm>
#include <numeric>

#include "cpu/src/activation.hpp"
#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/norm_planes.hpp"
#include "cpu/src/simd/normalization_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// The cut into spans. `period` is a whole number of both rows and vectors, and a span is at most 128 periods.
struct Spans {
  Spans(const Array& in, const Array& per_channel)
      : instances(per_channel.shape[0]), channels(per_channel.shape[1]), instance_size(in.numel() / instances) {
    constexpr int64_t least_period = 64;
    constexpr int64_t terms_per_sum = 128;
    period = std::lcm(channels, max_lanes);
    period *= ceil_div(least_period, period);
    // With an even number of equal spans, the threads split the array where they do in the ops before and after the
    // norm.
    const int64_t least_spans = ceil_div(instance_size, period * terms_per_sum);
    size = round_up(ceil_div(instance_size, least_spans > 1 ? round_up(least_spans, 2) : 1), period);
    per_instance = ceil_div(instance_size, size);
  }

  int64_t count() const { return instances * per_instance; }
  int64_t instance(int64_t span) const { return span / per_instance; }
  int64_t start(int64_t span) const { return instance(span) * instance_size + span % per_instance * size; }
  int64_t length(int64_t span) const { return std::min(size, instance_size - span % per_instance * size); }
  int64_t cost() const { return std::min(size, instance_size); }

  int64_t instances;
  int64_t channels;
  int64_t instance_size;
  int64_t period;
  int64_t size;
  int64_t per_instance;
};

// Per-channel values, repeated to fill a period.
template <class T>
class RepeatedChannels {
 public:
  explicit RepeatedChannels(const Spans& spans)
      : channels_(spans.channels), period_(spans.period), values_(spans.period) {}

  const T* of(const T* row) {
    if (period_ == channels_) return row;
    for (int64_t at = 0; row != row_ && at < period_; at += channels_) std::copy_n(row, channels_, values_.data() + at);
    row_ = row;
    return values_.data();
  }
  const T* of(const Array& array, int64_t instance) { return of(array.data<T>() + instance * channels_); }

 private:
  int64_t channels_;
  int64_t period_;
  Scratch<T> values_;
  const T* row_ = nullptr;
};

// Makes the kernels' view of each span.
template <class T>
class SpanReader {
 public:
  SpanReader(const Spans& spans, const Array& in, const T* grad, const Normalization& norm)
      : spans_(spans), in_(in.data<T>()), grad_(grad), norm_(norm), mean_(spans), scale_(spans), shift_(spans) {}

  ChannelSpan<T> operator()(int64_t span) {
    const int64_t start = spans_.start(span);
    const int64_t instance = spans_.instance(span);
    return {.in = in_ + start,
            .grad = grad_ ? grad_ + start : nullptr,
            .count = spans_.length(span),
            .period = spans_.period,
            .mean = mean_.of(norm_.mean, instance),
            .scale = scale_.of(norm_.scale, instance),
            .shift = shift_.of(norm_.shift, instance),
            .rectifier = norm_.rectifier()};
  }

 private:
  const Spans& spans_;
  const T* in_;
  const T* grad_;
  const Normalization& norm_;
  RepeatedChannels<T> mean_;
  RepeatedChannels<T> scale_;
  RepeatedChannels<T> shift_;
};

// Calls `body(piece, start)` for pieces of a span that stay in the first-level cache from one kernel to the next.
template <class T, class Body>
void for_each_piece(const ChannelSpan<T>& span, const Body& body) {
  constexpr int64_t piece_elements = 1 << 10;
  const int64_t size = round_up(piece_elements, span.period);
  for (int64_t start = 0; start < span.count; start += size) {
    ChannelSpan<T> piece = span;
    piece.in += start;
    piece.count = std::min(size, span.count - start);
    body(piece, start);
  }
}

template <class T>
void normalize_and_activate(T* out, const ChannelSpan<T>& span, const Activation& activation) {
  for_each_piece(span, [&](const ChannelSpan<T>& piece, int64_t start) {
    normalization_kernels<T>().normalize(out + start, piece);
    activate<T>(activation, {.out = out + start, .inputs = {{out + start}}, .columns = piece.count});
  });
}

// The activation's input is computed again, which is cheaper than keeping it in memory.
template <class T>
void pass_back(T* passed, const ChannelSpan<T>& span, const Activation& activation) {
  const auto parameter = static_cast<T>(activation.parameter);
  for_each_piece(span, [&](const ChannelSpan<T>& piece, int64_t start) {
    T* values = passed + start;
    activation.reads_output ? normalize_and_activate(values, piece, activation)
                            : normalization_kernels<T>().normalize(values, piece);
    elementwise_kernels<T>().map(activation.backward,
                                 {.out = values,
                                  .inputs = {{span.grad + start}, {values}, {.data = &parameter, .broadcasts = true}},
                                  .columns = piece.count});
  });
}

// The sum of a term, and of that term times x - mean. The term is x - mean for the moments, and the gradient otherwise.
struct SumPair {
  double sum = 0;
  double centred_sum = 0;
};

// Adds up a kernel's two arrays of `period` sums, in which each channel repeats, into one pair for each channel.
template <class T>
void sum_per_channel(SumPair* pairs, const T* sums, const Spans& spans) {
  std::fill_n(pairs, spans.channels, SumPair{});
  for (int64_t at = 0; at < spans.period; at += spans.channels) {
    for (int64_t channel = 0; channel < spans.channels; ++channel) {
      pairs[channel].sum += sums[at + channel];
      pairs[channel].centred_sum += sums[spans.period + at + channel];
    }
  }
}

// Each span sums the distances from a pivot, so that a large mean does not swamp a small variance. The pivot is the
// mean of the span's first eighth, which cannot be more than three standard deviations from the mean of all of it.
template <class T>
void moments(const Array& mean, const Array& variance, const Array& in) {
  const Spans spans(in, mean);
  const int64_t channels = spans.channels;
  const Scratch<SumPair> partial(spans.count() * channels);
  const Scratch<T> pivots(spans.count() * channels);
  parallel_for(spans.count(), spans.cost(), [&](int64_t first, int64_t last) {
    RepeatedChannels<T> repeated(spans);
    const Scratch<T> sums(2 * spans.period);
    for (int64_t span = first; span < last; ++span) {
      const T* start = in.data<T>() + spans.start(span);
      SumPair* pairs = partial.data() + span * channels;
      const auto sum_around = [&](const T* centre, int64_t count) {
        normalization_kernels<T>().moment_sums(
            sums.data(), sums.data() + spans.period,
            {.in = start, .count = count, .period = spans.period, .mean = repeated.of(centre)});
        sum_per_channel(pairs, sums.data(), spans);
      };
      const int64_t sampled_rows = ceil_div(spans.length(span) / channels, 8);
      sum_around(start, sampled_rows * channels);
      T* pivot = pivots.data() + span * channels;
      const double share = 1 / static_cast<double>(sampled_rows);
      for (int64_t channel = 0; channel < channels; ++channel)
        pivot[channel] = T(start[channel] + pairs[channel].sum * share);
      sum_around(pivot, spans.length(span));
    }
  });

  constexpr int64_t merge_cost = 8;
  parallel_for(mean.numel(), spans.per_instance * merge_cost,
               [&, means = mean.data<T>(), variances = variance.data<T>()](int64_t first, int64_t last) {
                 const int64_t span_rows = spans.size / channels;
                 const int64_t instance_rows = spans.instance_size / channels;
                 for (int64_t statistic = first; statistic < last; ++statistic) {
                   int64_t instance = statistic;
                   const int64_t channel = unravel(instance, channels);
                   int64_t at = instance * spans.per_instance * channels + channel;
                   Moments total;
                   for (int64_t left = instance_rows; left > 0; left -= span_rows, at += channels)
                     total.add(static_cast<double>(std::min(left, span_rows)), pivots.data()[at],
                               partial.data()[at].sum, partial.data()[at].centred_sum);
                   total.store(means[statistic], variances[statistic]);
                 }
               });
}

template <class T>
void gradient_sums(const Array& sum, const Array& centred_sum, const Array& passed, const Array& grad, const Array& in,
                   const Normalization& norm) {
  const Spans spans(in, sum);
  const int64_t channels = spans.channels;
  const Scratch<SumPair> partial(spans.count() * channels);
  parallel_for(spans.count(), spans.cost(), [&](int64_t first, int64_t last) {
    SpanReader<T> read(spans, in, grad.data<T>(), norm);
    const Scratch<T> sums(2 * spans.period);
    for (int64_t span = first; span < last; ++span) {
      ChannelSpan<T> values = read(span);
      if (const Activation* activation = norm.other_activation()) {
        pass_back(passed.data<T>() + spans.start(span), values, *activation);
        values.grad = passed.data<T>() + spans.start(span);
      }
      normalization_kernels<T>().gradient_sums(sums.data(), sums.data() + spans.period, values);
      sum_per_channel(partial.data() + span * channels, sums.data(), spans);
    }
  });
  for (int64_t instance = 0; instance < spans.instances; ++instance) {
    SumPair* totals = partial.data() + instance * spans.per_instance * channels;
    for (int64_t span = 1; span < spans.per_instance; ++span) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        totals[channel].sum += totals[span * channels + channel].sum;
        totals[channel].centred_sum += totals[span * channels + channel].centred_sum;
      }
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      sum.data<T>()[instance * channels + channel] = T(totals[channel].sum);
      centred_sum.data<T>()[instance * channels + channel] = T(totals[channel].centred_sum);
    }
  }
}

template <class Work>
void run_tasks(const Work& work) {
  constexpr int64_t statistic_cost = 32;
  parallel_for(work.shape.tasks(), statistic_cost * work.shape.group_size, [&](int64_t first, int64_t last) {
    const Work own = work;  // a copy, so that the compiler knows that no store changes it
    for (int64_t task = first; task < last; ++task) own(task);
  });
}

void channel_moments(const Array& mean, const Array& variance, const Array& in) {
  if (has_planes(in)) return planes::moments(mean, variance, in);
  with_real_type(in.dtype, [&]<class T>(T) { moments<T>(mean, variance, in); });
}

void normalize_backward_sums(const Array& sum, const Array& centred_sum, const Array& passed, const Array& grad,
                             const Array& in, const Normalization& norm) {
  if (!has_planes(in))
    return with_real_type(in.dtype, [&]<class T>(T) { gradient_sums<T>(sum, centred_sum, passed, grad, in, norm); });
  planes::gradient_sums(sum, centred_sum, pass_back_through_activation(passed, grad, in, norm), in, norm);
}

void normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                        const Array& slope, const Array& offset) {
  if (has_planes(in)) return planes::normalize_backward(out, grad, in, norm, slope, offset);
  const Spans spans(in, norm.mean);
  with_real_type(in.dtype, [&]<class T>(T) {
    parallel_for(spans.count(), spans.cost(), [&](int64_t first, int64_t last) {
      SpanReader<T> read(spans, in, grad.data<T>(), norm);
      RepeatedChannels<T> slopes(spans);
      RepeatedChannels<T> offsets(spans);
      for (int64_t span = first; span < last; ++span) {
        const int64_t instance = spans.instance(span);
        normalization_kernels<T>().normalize_backward(out.data<T>() + spans.start(span), read(span),
                                                      slopes.of(slope, instance), offsets.of(offset, instance));
      }
    });
  });
}

}  // namespace

void CpuBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  if (has_planes(in)) return planes::normalize(out, in, norm);
  const Spans spans(in, norm.mean);
  with_real_type(in.dtype, [&]<class T>(T) {
    parallel_for(spans.count(), spans.cost(), [&](int64_t first, int64_t last) {
      SpanReader<T> read(spans, in, /*grad=*/nullptr, norm);
      const Activation* activation = norm.other_activation();
      for (int64_t span = first; span < last; ++span) {
        T* to = out.data<T>() + spans.start(span);
        activation ? normalize_and_activate(to, read(span), *activation)
                   : normalization_kernels<T>().normalize(to, read(span));
      }
    });
  });
}

void CpuBackend::norm_forward(const Array& out, const Array& in, const Normalization& norm, const NormMoments& moments,
                              const NormCoefficientsKernel& tasks) {
  if (moments.of.defined()) channel_moments(moments.mean, moments.variance, moments.of);
  run_tasks(tasks);
  normalize(out, in, norm);
}

void CpuBackend::norm_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                               const NormGradientTerms& terms, const NormGradientsKernel& tasks) {
  normalize_backward_sums(terms.sum, terms.centred_sum, terms.passed, grad, in, norm);
  run_tasks(tasks);
  if (out.defined())
    normalize_backward(out, norm.other_activation() ? terms.passed : grad, in, norm, terms.slope, terms.offset);
}

}  // namespace hem::detail::cpu

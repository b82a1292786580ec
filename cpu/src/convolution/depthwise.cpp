// Depthwise convolution, where each group has one input and one output channel, or so few of each that a vector holds
// whole groups. That leaves too little to make a GEMM of, so the vectors run along the channels of a pixel. Each pass
// goes line by line, and finds its pixels through tables of the padding map, with no copy.

#include <functional>

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/prefetch.hpp"
#include "cpu/src/simd/depthwise_kernels.hpp"
#include "cpu/src/table.hpp"

namespace hem::detail::cpu {
namespace {

// A longer line is cut into segments, which share it among the threads and keep its sums short.
constexpr int64_t segment_outputs = int64_t{64} * depthwise_block;
// An input up to this size is still in the cache from the op that made it, so prefetching would only cost.
constexpr int64_t most_cached_elements = 1 << 18;

template <class T>
const DepthwisePasses<T>& passes_for(const Convolution& conv) {
  return conv.group_inputs() == 1 ? depthwise_kernels<T>().of_single_channels : depthwise_kernels<T>().of_groups;
}

int64_t input_line_size(const Convolution& conv) { return conv.window.axes[2].map.size * conv.out_channels; }
int64_t output_line_size(const Convolution& conv) { return conv.window.axes[2].out * conv.out_channels; }
int64_t line_cost(const Convolution& conv) {
  return output_line_size(conv) * ceil_div(conv.fan_in(), multiply_adds_per_element);
}

// Adds a line that is read with a row of the filter, once for each member of a group.
template <class T>
void add_line(Table<FilterLine<T>>& lines, const Convolution& conv, const T* pixels, int64_t filter_row) {
  for (int64_t member = 0; member < conv.group_inputs(); ++member)
    lines.push_back(
        {pixels, (member * conv.window.taps() + filter_row * conv.window.axes[2].kernel) * conv.out_channels, member});
}

// Up to `count` values after the last of the lines that lie in [begin, end).
template <class T>
Prefetcher::Region after_lines(const Table<FilterLine<T>>& lines, const T* begin, const T* end, int64_t line_size,
                               int64_t count) {
  const T* next = begin;
  for (const FilterLine<T>& line : lines) {
    if (std::less()(line.pixels, end) && std::less_equal()(next, line.pixels)) next = line.pixels + line_size;
  }
  count = std::min<int64_t>(count, end - next);
  return region_of(next, 1, count, count);
}

// A row of the filter, cut into runs. Taps that lie one stride apart read the same pixels, one output apart.
template <class T>
class TapRuns {
 public:
  explicit TapRuns(const Convolution& conv)
      : axis_(conv.window.axes[2]), channels_(conv.out_channels), group_size_(conv.group_inputs()) {
    const int64_t longest = axis_.dilation == 1 ? passes_for<T>(conv).longest_run : 1;
    const int64_t length = round_up(axis_.out, depthwise_block) + longest - 1;
    for (int64_t phase = 0; phase < std::min(axis_.stride, axis_.kernel); ++phase) {
      for (int64_t tap = phase; tap < axis_.kernel; tap += runs_.back().taps * axis_.stride) {
        const int64_t fitting = std::min(ceil_div(axis_.kernel - tap, axis_.stride), longest);
        runs_.push_back({.taps = fitting > 3 && fitting % 2 == 0 ? fitting - 1 : fitting,
                         .weights = tap * channels_,
                         .columns = nullptr});
      }
    }
    columns_.resize(runs_.size() * length);
    int64_t* column = columns_.data();
    for (TapRun& run : runs_) {
      run.columns = column;
      for (int64_t i = 0; i < length; ++i)
        *column++ = i < axis_.out + run.taps - 1 ? axis_.source(i, run.weights / channels_) * channels_ : -1;
    }
  }

  DepthwiseLine<T> work(const Table<FilterLine<T>>& lines, const T* outside, Prefetcher& prefetcher) const {
    return {.begin = 0,
            .end = axis_.out,
            .channels = channels_,
            .group_size = group_size_,
            .runs = runs_.data(),
            .run_count = std::ssize(runs_),
            .tap_step = std::min(axis_.stride, axis_.kernel) * channels_,
            .lines = lines.data(),
            .line_count = std::ssize(lines),
            .outside = outside,
            .prefetcher = &prefetcher};
  }

 private:
  WindowAxis axis_;
  int64_t channels_;
  int64_t group_size_;
  Table<TapRun> runs_;
  Table<int64_t> columns_;
};

// The lines of the input that each line of the output reads. Those of the padding are left out if they are zeros.
template <class T>
class InputLines {
 public:
  InputLines(const Convolution& conv, const T* in)
      : conv_(conv),
        in_(in),
        runs_(conv),
        fill_(conv.fill == 0 ? conv.out_channels : input_line_size(conv), static_cast<T>(conv.fill)) {}

  int64_t output_lines() const { return conv_.window.batch * conv_.window.axes[0].out * conv_.window.axes[1].out; }
  int64_t line_segments() const { return ceil_div(conv_.window.axes[2].out, segment_outputs); }
  int64_t segments() const { return output_lines() * line_segments(); }
  // Where the line of a segment starts in the output.
  int64_t line_offset(int64_t segment) const { return segment / line_segments() * output_line_size(conv_); }

  // `outputs` is the output or its gradient, whose next line is prefetched along with the input's.
  DepthwiseLine<T> list(int64_t segment, const T* outputs, Table<FilterLine<T>>& lines, Prefetcher& prefetcher) const {
    int64_t output_line = segment;
    const int64_t begin = unravel(output_line, line_segments()) * segment_outputs;
    const WindowAxis* axes = conv_.window.axes;
    const int64_t line_size = input_line_size(conv_);
    int64_t image = output_line;
    const int64_t height = unravel(image, axes[1].out);
    const int64_t depth = unravel(image, axes[0].out);
    lines.clear();
    for (int64_t d = 0; d < axes[0].kernel; ++d) {
      const int64_t slice = axes[0].source(depth, d);
      for (int64_t h = 0; h < axes[1].kernel; ++h) {
        const int64_t row = axes[1].source(height, h);
        if (slice >= 0 && row >= 0) {
          add_line(lines, conv_, in_ + ((image * axes[0].map.size + slice) * axes[1].map.size + row) * line_size,
                   d * axes[1].kernel + h);
        } else if (conv_.fill != 0) {
          add_line(lines, conv_, fill_.data(), d * axes[1].kernel + h);
        }
      }
    }
    const int64_t input_size = conv_.window.batch * conv_.window.input_pixels() * conv_.out_channels;
    const int64_t size = output_line_size(conv_);
    prefetcher = {};
    if (line_segments() == 1 && input_size > most_cached_elements) {
      const int64_t ahead = std::min(axes[1].stride, axes[1].kernel) * line_size;
      prefetcher = prefetching(
          {after_lines(lines, in_, in_ + input_size, line_size, ahead),
           region_of(outputs + (output_line + 1) * size, output_line + 1 < output_lines() ? 1 : 0, size, size)},
          size);
    }
    DepthwiseLine<T> work = runs_.work(lines, fill_.data(), prefetcher);
    work.begin = begin;
    work.end = std::min(work.end, begin + segment_outputs);
    return work;
  }

 private:
  const Convolution& conv_;
  const T* in_;
  TapRuns<T> runs_;
  Table<T> fill_;
};

}  // namespace

template <class T>
void depthwise_forward(const Run<T>& run) {
  const Convolution& conv = run.plan.conv;
  const InputLines<T> input(conv, run.in);
  const T* weights = run.weights.slabs.template data<T>();
  EpilogueRun<T> epilogue = run.epilogue;
  const Finish<T> finish = epilogue.take_finish(/*with_residual=*/false);
  const PartMoments<T> moments = epilogue.moments(input.segments());
  Table<int64_t> pixels(moments.is_wanted() ? segment_outputs : 0);
  for (int64_t pixel = 0; pixel < std::ssize(pixels); ++pixel) pixels[pixel] = pixel * conv.out_channels;
  parallel_for(input.segments(), line_cost(conv) / input.line_segments(), [&](int64_t first, int64_t last) {
    Table<FilterLine<T>> lines;
    Table<const T*> room(conv.fan_in() * depthwise_block);  // a run of one tap reads the most for each tap
    Prefetcher prefetcher;
    for (int64_t segment = first; segment < last; ++segment) {
      DepthwiseLine<T> work = input.list(segment, run.out, lines, prefetcher);
      work.finish = finish;
      const int64_t line = input.line_offset(segment);
      const int64_t start = line + work.begin * conv.out_channels;
      passes_for<T>(conv).forward(run.out + line, weights, run.epilogue.bias(0), work, room.data());
      epilogue.finish(start, work.end - work.begin, 0, conv.out_channels);
      if (moments.is_wanted())
        moments.measure(segment, start, std::span(pixels).first(work.end - work.begin), 0, conv.out_channels);
    }
  });
  moments.combine();
}

// Each line of the result gathers from the lines that read it, so one task makes all of it.
template <class T>
void depthwise_input_grad(const Run<T>& run) {
  const Convolution& conv = run.plan.conv;
  const WindowAxis* axes = conv.window.axes;
  const TapRuns<T> runs(conv);
  const int64_t size = input_line_size(conv);
  const int64_t grad_size = output_line_size(conv);
  const T* grad_end = run.in + conv.window.batch * conv.window.output_pixels() * conv.out_channels;
  const T* weights = run.weights.slabs.template data<T>();
  parallel_for(
      conv.window.batch * axes[0].map.size * axes[1].map.size, line_cost(conv), [&](int64_t first, int64_t last) {
        Table<FilterLine<T>> lines;
        Prefetcher prefetcher;
        for (int64_t line = first; line < last; ++line) {
          int64_t image = line;
          const int64_t row = unravel(image, axes[1].map.size);
          const int64_t slice = unravel(image, axes[0].map.size);
          lines.clear();
          axes[0].for_each_reader(slice, 0, axes[0].kernel, [&](int64_t depth, int64_t d) {
            axes[1].for_each_reader(row, 0, axes[1].kernel, [&](int64_t height, int64_t h) {
              add_line(lines, conv, run.in + ((image * axes[0].out + depth) * axes[1].out + height) * grad_size,
                       d * axes[1].kernel + h);
            });
          });
          const int64_t offset = line * size;
          prefetcher = prefetching({after_lines(lines, run.in, grad_end, grad_size, grad_size),
                                    region_of(run.out + offset + size, line + 1 < last ? 1 : 0, size, size)},
                                   grad_size);
          run.epilogue.start(offset, axes[2].map.size, 0, conv.out_channels);
          passes_for<T>(conv).input_grad(run.out + offset, weights, runs.work(lines, /*outside=*/nullptr, prefetcher));
          run.epilogue.finish(offset, axes[2].map.size, 0, conv.out_channels);
        }
      });
}

template <class T>
void depthwise_weight_grad(const WeightGradRun<T>& run) {
  const Convolution& conv = run.plan.conv;
  const InputLines<T> input(conv, run.in);
  sum_weight_grad<T>(run.out, run.plan, input.segments(), [&](const WeightBlock<T>& block) {
    Table<FilterLine<T>> lines;
    Prefetcher prefetcher;
    for (int64_t segment = block.first_part; segment < block.last_part; ++segment)
      passes_for<T>(conv).weight_grad(block.sums, run.grad + input.line_offset(segment),
                                      input.list(segment, run.grad, lines, prefetcher));
  });
}

template void depthwise_forward(const Run<float>&);
template void depthwise_forward(const Run<double>&);
template void depthwise_input_grad(const Run<float>&);
template void depthwise_input_grad(const Run<double>&);
template void depthwise_weight_grad(const WeightGradRun<float>&);
template void depthwise_weight_grad(const WeightGradRun<double>&);

}  // namespace hem::detail::cpu

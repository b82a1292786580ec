#include "cpu/src/convolution/implicit_gemm.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/src/convolution/packed_weights.hpp"
#include "cpu/src/convolution/staging.hpp"
#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/stencil.hpp"

namespace hem::detail::cpu {
namespace {

// How many taps the kernels can treat as one. Without dilation, a window's pixels along the width are adjacent in the
// staging buffer, so their channels are one contiguous stretch of K.
int64_t joined_taps(const Convolution& conv) {
  const WindowAxis& width = conv.window.axes[2];
  return width.dilation == 1 ? width.kernel : 1;
}

template <class T>
bool has_few_outputs(const Convolution& conv) {
  return is_narrow<T>(conv.group_outputs(), conv.window.taps() / joined_taps(conv),
                      joined_taps(conv) * conv.group_inputs());
}

// The forward pass multiplies the input's windows by the packed weights:
//   (output pixels, taps x input channels) times (taps x input channels, output channels).
// A task stages the padded input under one box of output pixels, and multiplies it by the weights of one group, or of a
// slice of its output channels.
template <class T>
void forward(T* out, const T* in, const Array& weight, const T* bias, const Convolution& conv) {
  constexpr int64_t box_elements = 1 << 14;
  constexpr int64_t least_box = 96;
  const int64_t threads = get_num_threads();
  const int64_t share = conv.window.batch * conv.window.output_pixels() * conv.groups / threads;
  const Staging staging(conv, std::clamp<int64_t>(std::min(box_elements / conv.group_inputs(), share), least_box, 768));
  const int64_t boxes = staging.box_count() * conv.groups;
  const int64_t outputs = conv.group_outputs();
  // With more boxes than threads, all threads share weights that are packed once, and one slice spans all of a group's
  // outputs. Otherwise each task packs a panel as it gets there, which keeps the panel in that core's cache.
  const bool shares_weights = boxes > threads;
  const int64_t slice_channels =
      shares_weights ? round_up(outputs, kernels<T>().panel_width) : slice_width<T>(outputs, boxes);
  const int64_t joined = joined_taps(conv);
  const std::vector<int64_t> offsets = staging.tap_offsets();
  std::vector<Tap> taps(offsets.size() / joined);
  for (int64_t i = 0; i < std::ssize(taps); ++i) taps[i] = {offsets[i * joined], i};
  const bool narrow = has_few_outputs<T>(conv);
  std::optional<PackedWeights<T>> shared;
  if (shares_weights) shared.emplace(weight, conv, Pass::Forward, narrow);
  const int64_t part_channels = shared ? slice_channels : kernels<T>().panel_width;

  const int64_t cost =
      staging.box_pixels() * (conv.fan_in() * slice_channels / multiply_adds_per_element + slice_channels);
  parallel_for(ceil_div(outputs, slice_channels) * boxes, cost, [&](int64_t first, int64_t last) {
    const Scratch<T> buffer(staging.buffer_size());
    std::vector<int64_t> sources;
    std::vector<int64_t> targets;
    for (int64_t task = first; task < last; ++task) {
      int64_t slice = task;
      const int64_t group = unravel(slice, conv.groups);
      const Staging::Box box = staging.box(unravel(slice, staging.box_count()));
      staging.stage(buffer.data(), in, box, group);
      staging.list_pixels(box, sources, targets);
      const int64_t end = std::min((slice + 1) * slice_channels, outputs);
      for (int64_t column = slice * slice_channels; column < end; column += part_channels) {
        const int64_t columns = std::min(part_channels, end - column);
        const auto multiply = [&](const PackedWeights<T>& packed, int64_t packed_group) {
          packed.multiply({.rows = {.sources = sources.data(),
                                    .targets = targets.data(),
                                    .count = box.pixels(),
                                    .taps = taps.data(),
                                    .tap_count = std::ssize(taps)},
                           .a = buffer.data(),
                           .k_per_tap = joined * conv.group_inputs(),
                           .a_step = 1,
                           .b = packed.group(packed_group),
                           .panel_size = packed.panel_size(),
                           .n = columns,
                           .c = out + group * outputs + column,
                           .bias = bias ? bias + group * outputs + column : nullptr});
        };
        if (shared) {
          multiply(*shared, group);
        } else {
          const WeightSlice own(weight, conv, group, column, columns);
          multiply(PackedWeights<T>(own.weight, own.conv, Pass::Forward, narrow), 0);
        }
      }
    }
  });
}

// The input gradient multiplies the output's gradient, read as (input pixels, taps x output channels), by the packed
// weights, (taps x output channels, input channels). The Stencil lists the outputs that read each input pixel, also by
// way of the padding. So each element of the result is written once, with no col2im and no folding afterwards.
template <class T>
void input_grad(T* out, const T* grad, const Array& weight, const Convolution& conv) {
  const PackedWeights<T> packed(weight, conv, Pass::InputGrad,
                                is_narrow<T>(conv.group_inputs(), conv.window.taps(), conv.group_outputs()));
  const Stencil stencil(conv.window, Stencil::Direction::Backward, conv.out_channels, conv.window.channels);
  // A corner pixel has taps of its own, so its region gives the GEMM just one row for each image. Such regions matter
  // most in small images, so those are taken 24 at a time, a multiple of every micro-tile's height.
  constexpr int64_t small_image = 256;
  const int64_t images = conv.window.input_pixels() <= small_image ? 24 : kernels<T>().micro_tile_rows;
  stencil.for_each(images, conv.fan_in() * conv.out_channels / multiply_adds_per_element + conv.window.channels,
                   [&](const IndirectRows& rows) {
                     for (int64_t group = 0; group < conv.groups; ++group) {
                       packed.multiply({.rows = rows,
                                        .a = grad + group * conv.group_outputs(),
                                        .k_per_tap = conv.group_outputs(),
                                        .a_step = 1,
                                        .b = packed.group(group),
                                        .panel_size = packed.panel_size(),
                                        .n = conv.group_inputs(),
                                        .c = out + group * conv.group_inputs()});
                     }
                   });
}

// The weight gradient for a group with too few output channels to fill a vector. The vectors run along the elements of
// a window instead, and each is one `Tap` for the kernel. As in `weight_grad`, the sum over pixels is split into chunks
// by the shape alone.
template <class T>
void few_outputs_weight_grad(T* out, const T* grad, const T* in, const Convolution& conv) {
  constexpr int64_t box_pixels = 256;
  constexpr int64_t most_chunks = 32;
  const RealKernels<T>& simd = kernels<T>();
  const Staging staging(conv, box_pixels);
  const int64_t outputs = conv.group_outputs();
  const int64_t run = joined_taps(conv) * conv.group_inputs();
  const int64_t run_pitch = round_up(run, simd.lanes);
  const std::vector<int64_t> offsets = staging.tap_offsets();
  std::vector<Tap> vectors;
  for (int64_t tap = 0; tap < std::ssize(offsets); tap += joined_taps(conv)) {
    for (int64_t at = 0; at < run; at += simd.lanes) vectors.push_back({offsets[tap] + at, 0});
  }
  const int64_t output_pitch = std::ssize(vectors) * simd.lanes;
  const int64_t chunks = std::min(most_chunks, staging.box_count());
  const Scratch<T> sums(chunks * conv.fan_in() * conv.out_channels);

  const int64_t cost =
      staging.box_count() / chunks * staging.box_pixels() * (conv.fan_in() * outputs / multiply_adds_per_element + 1);
  parallel_for(chunks * conv.groups, cost, [&](int64_t first, int64_t last) {
    // The last vector of a run may read past its end, hence the spare room. Those lanes are dropped from the result.
    std::vector<T> buffer(staging.buffer_size() + simd.lanes);
    std::vector<T> totals;
    std::vector<int64_t> sources;
    std::vector<int64_t> targets;
    for (int64_t task = first; task < last; ++task) {
      const int64_t chunk = task / conv.groups;
      const int64_t group = task % conv.groups;
      totals.assign(outputs * output_pitch, 0);
      for (int64_t index = staging.box_count() * chunk / chunks; index < staging.box_count() * (chunk + 1) / chunks;
           ++index) {
        const Staging::Box box = staging.box(index);
        staging.stage(buffer.data(), in, box, group);
        staging.list_pixels(box, sources, targets);
        simd.narrow_weight_grad(totals.data(), buffer.data(), grad + group * outputs,
                                {.sources = sources.data(),
                                 .targets = targets.data(),
                                 .count = box.pixels(),
                                 .taps = vectors.data(),
                                 .tap_count = std::ssize(vectors)},
                                outputs);
      }
      for (int64_t part = 0; part < conv.fan_in() / run; ++part) {
        simd.transpose(sums.data() + (chunk * conv.fan_in() + part * run) * conv.out_channels + group * outputs,
                       conv.out_channels, totals.data() + part * run_pitch, output_pitch, outputs, run);
      }
    }
  });
  reduce_partial_sums(out, sums.data(), chunks, conv);
}

// The weight gradient multiplies the staged input, read as (taps x input channels, output pixels), by the output's
// gradient, (output pixels, output channels). The pixels lie along K here, so each line of a box is one `Tap` of the
// Gemm, and the gradient is the operand that is packed. K is split into chunks of boxes (split-K), whose partial sums
// are added at the end. The chunks depend on the shape alone, so the result does not depend on the number of threads.
template <class T>
void weight_grad(T* out, const T* grad, const T* in, const Convolution& conv) {
  constexpr int64_t box_pixels = 256;
  constexpr int64_t wanted_tasks = 32;
  constexpr int64_t most_partial_sums = 1 << 21;
  const RealKernels<T>& simd = kernels<T>();
  const Staging staging(conv, box_pixels);
  const int64_t outputs = conv.group_outputs();
  const int64_t chunk_size = conv.fan_in() * conv.out_channels;
  const int64_t chunks =
      std::clamp<int64_t>(most_partial_sums / chunk_size, 1, std::min(wanted_tasks, staging.box_count()));
  // Where the chunks are few, the tasks split the columns as well.
  const int64_t slice_size =
      round_up(ceil_div(outputs, ceil_div(wanted_tasks / 2, chunks * conv.groups)), 2 * simd.panel_width);
  const int64_t slices = ceil_div(outputs, slice_size);
  const Scratch<T> sums(chunks * chunk_size);

  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  for (const int64_t offset : staging.tap_offsets()) {
    for (int64_t input = 0; input < conv.group_inputs(); ++input) {
      targets.push_back(std::ssize(sources) * conv.out_channels);
      sources.push_back(offset + input);
    }
  }

  const int64_t panel_size = staging.box_pixels() * simd.panel_width;
  const int64_t cost = staging.box_count() / chunks * staging.box_pixels() *
                       (conv.fan_in() * slice_size / multiply_adds_per_element + 1);
  parallel_for(chunks * conv.groups * slices, cost, [&](int64_t first, int64_t last) {
    const Scratch<T> buffer(staging.buffer_size());
    const Scratch<T> panels(staging.box_pixels() * slice_size);
    std::vector<Tap> lines;
    for (int64_t task = first; task < last; ++task) {
      int64_t chunk = task;
      const int64_t slice_start = unravel(chunk, slices) * slice_size;
      const int64_t group = unravel(chunk, conv.groups);
      const int64_t column = group * outputs + slice_start;
      const int64_t columns = std::min(slice_size, outputs - slice_start);
      const int64_t first_box = staging.box_count() * chunk / chunks;
      for (int64_t index = first_box; index < staging.box_count() * (chunk + 1) / chunks; ++index) {
        const Staging::Box box = staging.box(index);
        staging.stage(buffer.data(), in, box, group);
        lines.clear();
        staging.for_each_line(box, [&](int64_t offset, int64_t pixel) {
          simd.pack(panels.data() + std::ssize(lines) * box.size[2] * simd.panel_width, panel_size,
                    grad + pixel * conv.out_channels + column, box.size[2], conv.out_channels, columns, 1);
          lines.push_back({offset, std::ssize(lines)});
        });
        simd.gemm({.rows = {.sources = sources.data(),
                            .targets = targets.data(),
                            .count = std::ssize(sources),
                            .taps = lines.data(),
                            .tap_count = std::ssize(lines)},
                   .a = buffer.data(),
                   .k_per_tap = box.size[2],
                   .a_step = staging.pixel_step(),
                   .b = panels.data(),
                   .panel_size = panel_size,
                   .n = columns,
                   .c = sums.data() + chunk * chunk_size + column,
                   .accumulate = index > first_box});
      }
    }
  });
  reduce_partial_sums(out, sums.data(), chunks, conv);
}

}  // namespace

void implicit_gemm_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                           const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) { forward(out.data<T>(), in.data<T>(), weight, bias.data<T>(), conv); });
}

void implicit_gemm_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) { input_grad(out.data<T>(), grad.data<T>(), weight, conv); });
}

void implicit_gemm_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  with_real_type(out.dtype, [&]<class T>(T) {
    (has_few_outputs<T>(conv) ? few_outputs_weight_grad<T> : weight_grad<T>)(out.data<T>(), grad.data<T>(),
                                                                             in.data<T>(), conv);
  });
}

}  // namespace hem::detail::cpu

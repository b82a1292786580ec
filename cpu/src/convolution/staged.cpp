// The forward pass and the weight gradient as GEMMs on staged boxes of the input. Staging costs a copy, but all pixels
// then have the same taps, a row of the filter is one stretch of K, and the fill value may be anything.

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/convolution/staging.hpp"

namespace hem::detail::cpu {
namespace {

// For a group with too few output channels to fill a vector. The vectors run along the elements of a window instead,
// and each is one `Tap` for the kernel.
template <class T>
void narrow_weight_grad(const WeightGradRun<T>& run) {
  const Convolution& conv = run.plan.conv;
  const RealKernels<T>& simd = kernels<T>();
  const Staging staging(conv, run.plan.block_rows, conv.group_inputs());
  const int64_t taps = conv.window.taps();
  const int64_t joined = Staging::joined_taps(conv.window);
  const int64_t stretch = round_up(joined * conv.group_inputs(), simd.lanes);
  const Table<int64_t> offsets = staging.tap_offsets();
  std::vector<Tap> vectors;
  for (int64_t tap = 0; tap < taps; tap += joined) {
    for (int64_t at = 0; at < stretch; at += simd.lanes) vectors.push_back({offsets[tap] + at, 0});
  }
  const int64_t output_pitch = std::ssize(vectors) * simd.lanes;

  sum_weight_grad<T>(run.out, run.plan, staging.box_count(), [&](const WeightBlock<T>& block) {
    // The last vector of a stretch may read past its end, hence the spare room. Those lanes are dropped.
    Table<T> buffer(staging.buffer_size() + simd.lanes, T(0));
    Table<T> totals(block.outputs * output_pitch, T(0));
    Table<int64_t> sources;
    Table<int64_t> targets;
    for (int64_t index = block.first_part; index < block.last_part; ++index) {
      const Staging::Box box = staging.box(index);
      staging.stage(buffer.data(), run.in, box, block.first_input, block.inputs);
      staging.list_pixels(box, sources, targets);
      simd.narrow_weight_grad(totals.data(), buffer.data(), run.grad + block.first_output,
                              {sources.data(), targets.data(), box.pixels(), vectors.data(), std::ssize(vectors)},
                              block.outputs);
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      simd.transpose(block.sums + tap * block.pitch, taps * block.pitch,
                     totals.data() + tap / joined * stretch + tap % joined * block.inputs, output_pitch, block.outputs,
                     block.inputs);
    }
  });
}

// Whether that row of the filter lies on a line of the input, and not on the fill value, for that output pixel.
bool reads_input(const Window& window, int64_t pixel, int64_t filter_row) {
  int64_t line = pixel / window.axes[2].out;
  const int64_t height = unravel(line, window.axes[1].out);
  const int64_t depth = unravel(line, window.axes[0].out);
  const int64_t height_tap = unravel(filter_row, window.axes[1].kernel);
  return window.axes[0].source(depth, filter_row) >= 0 && window.axes[1].source(height, height_tap) >= 0;
}

}  // namespace

template <class T>
void staged_forward(const Run<T>& run) {
  const Plan& plan = run.plan;
  const int64_t inputs = plan.conv.group_inputs();
  const Staging staging(plan.conv, plan.block_rows, inputs);
  const int64_t joined = plan.panel_slabs() == 1 ? Staging::joined_taps(plan.conv.window) : 1;
  const Table<int64_t> offsets = staging.tap_offsets();
  Table<Tap> taps(offsets.size() / joined);
  for (int64_t i = 0; i < std::ssize(taps); ++i) taps[i] = {offsets[i * joined], i};
  const PanelTasks tasks(plan, staging.box_count());
  EpilogueRun<T> epilogue = run.epilogue;
  const Finish<T> finish = plan.method.narrow ? Finish<T>{} : epilogue.take_finish();
  const PartMoments<T> moments = epilogue.moments(staging.box_count());

  parallel_for(tasks.count(), tasks.cost(), [&](int64_t first, int64_t last) {
    SlabReader<T> slabs(plan, run.weights);
    const Scratch<T> buffer(staging.buffer_size());
    Table<int64_t> sources;
    Table<int64_t> targets;
    for (int64_t index = first; index < last; ++index) {
      const PanelTask task = tasks[index];
      const Staging::Box box = staging.box(task.block);
      staging.list_pixels(box, sources, targets);
      const Staging::Box next = staging.box(std::min(task.block + 1, staging.box_count() - 1));
      Prefetcher prefetcher = prefetching({staging.input_region(run.in, next, plan.conv.window.channels)},
                                          box.pixels() * plan.conv.fan_in() * plan.conv.out_channels);
      for (int64_t number = task.first; number < task.last; ++number) {
        const Panel panel(plan, number);
        if (number == task.first || panel.first == 0)
          staging.stage(buffer.data(), run.in, box, panel.group * inputs, inputs);
        for (int64_t part = 0; part < plan.panel_slabs(); ++part) {
          multiply(plan, run.out, buffer.data(),
                   {sources.data(), targets.data(), box.pixels(), taps.data(), std::ssize(taps)}, panel,
                   slabs.read(panel, part, task.last), epilogue.bias(panel.channel), finish, prefetcher, joined);
        }
      }
      epilogue.finish(targets.front(), box.pixels(), task.first_channel, task.last_channel);
      moments.measure(task.block, 0, targets, task.first_channel, task.last_channel);
    }
  });
  moments.combine();
}

// It multiplies the staged input, read as (taps x input channels, output pixels), by the output's gradient. The pixels
// lie along K here, so each line of a box is one `Tap` of the Gemm, and the gradient is the operand that is packed.
template <class T>
void staged_weight_grad(const WeightGradRun<T>& run) {
  const Plan& plan = run.plan;
  if (plan.method.narrow) return narrow_weight_grad(run);
  const RealKernels<T>& simd = kernels<T>();
  const Window& window = plan.conv.window;
  const int64_t outputs = plan.conv.out_channels;
  // One tap reads each value too few times to repay a copy, unless the rows would crowd into a few sets of the cache.
  const auto stays = [&](int64_t channels) {
    return std::ranges::all_of(window.axes, is_plain) && channels * int64_t{sizeof(T)} % (4 * aliasing_bytes) != 0;
  };
  const bool input_stays = stays(window.channels);
  const bool grad_stays = stays(outputs) && plan.conv.group_outputs() % simd.lanes == 0;
  const int64_t aliasing_pitch = aliasing_bytes / sizeof(T);
  const int64_t pitch =
      plan.block_inputs % aliasing_pitch == 0 ? unaliased_pitch<T>(plan.block_inputs) : plan.block_inputs;
  const Staging staging(plan.conv, plan.block_rows, input_stays ? window.channels : pitch);
  const Table<int64_t> offsets = staging.tap_offsets();
  const int64_t panel_size = staging.box_pixels() * plan.panel_width;
  const int64_t filter_parts = plan.skips_padding ? window.axes[0].kernel * window.axes[1].kernel : 1;

  sum_weight_grad<T>(run.out, plan, staging.box_count(), [&](const WeightBlock<T>& block) {
    const Scratch<T> buffer(input_stays ? 0 : staging.buffer_size());
    const Scratch<T> panels(grad_stays ? 0 : ceil_div(block.outputs, plan.panel_width) * panel_size);
    Table<int64_t> sources(offsets.size() * block.inputs);
    Table<int64_t> targets(sources.size());
    for (int64_t tap = 0, row = 0; tap < std::ssize(offsets); ++tap) {
      for (int64_t input = 0; input < block.inputs; ++input, ++row) {
        sources[row] = offsets[tap] + input;
        targets[row] = (input * std::ssize(offsets) + tap) * block.pitch;
      }
    }
    const int64_t rows = std::ssize(sources) / filter_parts;
    const auto grad_of = [&](const Staging::Box& box) {
      return run.grad + staging.first_output(box) * outputs + block.first_output;
    };
    Table<Tap> lines;
    for (int64_t index = block.first_part; index < block.last_part; ++index) {
      const Staging::Box box = staging.box(index);
      if (!input_stays) staging.stage(buffer.data(), run.in, box, block.first_input, block.inputs);
      if (!grad_stays)
        simd.pack(panels.data(), plan.panel_width, panel_size, grad_of(box), box.pixels(), outputs, block.outputs, 1);
      const Staging::Box next = staging.box(std::min(index + 1, staging.box_count() - 1));
      Prefetcher prefetcher = prefetching({staging.input_region(run.in + block.first_input, next, block.inputs),
                                           region_of(grad_of(next), next.pixels(), block.outputs, outputs)},
                                          box.pixels() * std::ssize(sources) * block.outputs);
      const int64_t first_pixel = staging.first_output(box);
      for (int64_t part = 0; part < filter_parts; ++part) {
        lines.clear();
        int64_t line = 0;
        staging.for_each_line(box, [&](int64_t offset, int64_t pixel) {
          if (!plan.skips_padding || reads_input(window, pixel, part)) lines.push_back({offset, line});
          ++line;
        });
        simd.gemm({.rows = {sources.data() + part * rows, targets.data() + part * rows, rows, lines.data(),
                            std::ssize(lines)},
                   .a = input_stays ? run.in + first_pixel * window.channels + block.first_input : buffer.data(),
                   .k_per_tap = box.size[Staging::width],
                   .a_step = staging.pixel_step(),
                   .b = grad_stays ? grad_of(box) : panels.data(),
                   .panel_width = plan.panel_width,
                   .b_step = grad_stays ? outputs : 0,
                   .panel_size = grad_stays ? plan.panel_width : panel_size,
                   .n = plan.method.swapped ? block.outputs : round_up(block.outputs, simd.lanes),
                   .c = block.sums,
                   .accumulate = index > block.first_part,
                   .prefetcher = &prefetcher,
                   .factors = plan.factors});
      }
    }
  });
}

template void staged_forward(const Run<float>&);
template void staged_forward(const Run<double>&);
template void staged_weight_grad(const WeightGradRun<float>&);
template void staged_weight_grad(const WeightGradRun<double>&);

}  // namespace hem::detail::cpu

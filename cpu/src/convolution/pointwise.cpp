// The forward pass of a frozen convolution with one tap and no padding, which is a plain matrix product. Such layers
// are short, so what counts is to start at once, and to leave each pixel in the cache of the core that has made it.

#include <algorithm>

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/convolution/staging.hpp"

namespace hem::detail::cpu {
namespace {

// The rows from `pixel` on, a line at a time: a division for each would take longer than its sums.
void list_rows(const Convolution& conv, int64_t pixel, std::span<int64_t> sources, std::span<int64_t> targets) {
  const auto& [depth, height, width] = conv.window.axes;
  for (std::size_t row = 0; row < sources.size();) {
    int64_t image = pixel;
    const int64_t w = unravel(image, width.out), h = unravel(image, height.out), d = unravel(image, depth.out);
    const int64_t line = (image * depth.map.size + d * depth.stride) * height.map.size + h * height.stride;
    const int64_t count = std::ranges::all_of(conv.window.axes, is_plain) ? std::ssize(sources) : width.out - w;
    for (int64_t i = 0; i < count && row < sources.size(); ++i, ++row, ++pixel) {
      sources[row] = (line * width.map.size + (w + i) * width.stride) * conv.window.channels;
      targets[row] = pixel * conv.out_channels;
    }
  }
}

}  // namespace

template <class T>
void pointwise_forward(const Run<T>& run) {
  const Plan& plan = run.plan;
  const Convolution& conv = plan.conv;
  const int64_t rows = conv.window.batch * conv.window.output_pixels();
  // Threads that share out the rows each read all weights, and those that share out the panels each read all rows.
  const bool shares_rows = 2 * rows * (plan.k_channels() + plan.n_channels()) >= plan.k_channels() * plan.n_channels();
  const int64_t units = ceil_div(rows, pointwise_row_unit);
  const int64_t blocks =
      std::min(units, round_up(ceil_div(rows, plan.block_rows), shares_rows ? get_num_threads() : 1));
  const PanelTasks tasks(plan, blocks);
  EpilogueRun<T> epilogue = run.epilogue;
  const Finish<T> finish = epilogue.take_finish();
  parallel_for(tasks.count(), tasks.cost(), [&](int64_t first, int64_t last) {
    SlabReader<T> slabs(plan, run.weights);
    int64_t sources[most_pointwise_rows + pointwise_row_unit];
    int64_t targets[most_pointwise_rows + pointwise_row_unit];
    const Tap only_tap{0, 0};
    Prefetcher prefetcher{};  // the CPU itself foresees these reads
    for (int64_t index = first; index < last; ++index) {
      const PanelTask task = tasks[index];
      const int64_t start = units * task.block / blocks * pointwise_row_unit;
      const int64_t count = std::min(units * (task.block + 1) / blocks * pointwise_row_unit, rows) - start;
      list_rows(conv, start, std::span(sources, count), std::span(targets, count));
      for (int64_t number = task.first; number < task.last; ++number) {
        const Panel panel(plan, number);
        for (int64_t part = 0; part < plan.panel_slabs(); ++part) {
          multiply(plan, run.out, run.in + panel.group * plan.k_channels(), {sources, targets, count, &only_tap, 1},
                   panel, slabs.read(panel, part, task.last), epilogue.bias(panel.channel), finish, prefetcher);
        }
      }
      epilogue.finish(targets[0], count, task.first_channel, task.last_channel);
    }
  });
}

template void pointwise_forward(const Run<float>&);
template void pointwise_forward(const Run<double>&);

}  // namespace hem::detail::cpu

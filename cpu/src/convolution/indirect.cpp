// The forward pass and the input gradient as GEMMs that read the activations in place. A would be an im2col matrix, but
// is never built: a Stencil lists the pixels that each row reads, also by way of the padding. So each element of the
// result is written once, taps on zero padding cost nothing, and each phase of a stride is a dense product of its own.

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/stencil.hpp"

namespace hem::detail::cpu {
namespace {

// A copy of the rows of several of a Stencil's tasks, so that each slab can be run over all of them.
class RowBlock {
 public:
  void assign(const Stencil& stencil, int64_t first, int64_t last) {
    parts_.clear();
    sources_.clear();
    targets_.clear();
    taps_.clear();
    products_ = 0;
    stencil.visit(first, last, [&](const IndirectRows& rows) {
      parts_.push_back({rows.count, rows.tap_count});
      products_ += rows.count * rows.tap_count;
      sources_.insert(sources_.end(), rows.sources, rows.sources + rows.count);
      targets_.insert(targets_.end(), rows.targets, rows.targets + rows.count);
      taps_.insert(taps_.end(), rows.taps, rows.taps + rows.tap_count);
    });
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    IndirectRows rows{sources_.data(), targets_.data(), 0, taps_.data(), 0};
    for (const Part& part : parts_) {
      rows = {rows.sources + rows.count, rows.targets + rows.count, part.rows, rows.taps + rows.tap_count, part.taps};
      visit(rows);
    }
  }
  std::span<const int64_t> targets() const { return targets_; }
  std::span<const int64_t> sources() const { return sources_; }
  // The pairs of a row and a tap.
  int64_t products() const { return products_; }

 private:
  struct Part {
    int64_t rows;
    int64_t taps;
  };

  Table<Part> parts_;
  Table<int64_t> sources_;
  Table<int64_t> targets_;
  Table<Tap> taps_;
  int64_t products_ = 0;
};

// The pixels that the next block will probably take, if those of this one lie close together. They end by `size`.
template <class T>
Prefetcher::Region pixels_after(const T* image, int64_t size, int64_t channels, std::span<const int64_t> offsets) {
  if (offsets.empty()) return {};
  const int64_t end = offsets.back() + channels;
  const int64_t length = std::min(end - offsets.front(), size - end);
  return length <= 2 * std::ssize(offsets) * channels ? region_of(image + end, 1, length, length)
                                                      : Prefetcher::Region{};
}

}  // namespace

template <class T>
void run_indirect(const Run<T>& run) {
  const Plan& plan = run.plan;
  const Window& window = plan.conv.window;
  const bool forward = plan.pass == Pass::Forward;
  const int64_t pixels = forward ? window.output_pixels() : window.input_pixels();
  const int64_t source_pixels = window.batch * (forward ? window.input_pixels() : window.output_pixels());
  const int64_t source_pitch = plan.conv.groups * plan.k_channels();
  const int64_t target_pitch = plan.conv.groups * plan.n_channels();
  const Stencil stencil(window, forward ? Stencil::Direction::Forward : Stencil::Direction::Backward, source_pitch,
                        target_pitch, plan.block_images);
  const int64_t blocks = std::min(ceil_div(window.batch * pixels, plan.block_rows), stencil.task_count());
  const PanelTasks tasks(plan, blocks, /*tasks_per_thread=*/4);
  EpilogueRun<T> epilogue = run.epilogue;
  const Finish<T> finish = plan.method.narrow ? Finish<T>{} : epilogue.take_finish();
  const PartMoments<T> moments = epilogue.moments(blocks);
  // A block's pixels need not be neighbours, and a few channels alone leave the epilogue's vectors mostly empty.
  const bool finishes_afterwards = epilogue.has_work() && !moments.is_wanted() && target_pitch < kernels<T>().lanes;

  parallel_for(tasks.count(), tasks.cost(), [&](int64_t first, int64_t last) {
    SlabReader<T> slabs(plan, run.weights);
    RowBlock block;
    for (int64_t index = first; index < last; ++index) {
      const PanelTask task = tasks[index];
      if (index == first || task.first == 0)
        block.assign(stencil, stencil.task_count() * task.block / blocks,
                     stencil.task_count() * (task.block + 1) / blocks);
      Prefetcher prefetcher =
          prefetching({pixels_after(run.in, source_pixels * source_pitch, source_pitch, block.sources()),
                       pixels_after(run.out, window.batch * pixels * target_pitch, target_pitch, block.targets())},
                      block.products() * plan.k_channels() * target_pitch);
      for (int64_t number = task.first; number < task.last; ++number) {
        const Panel panel(plan, number);
        for (int64_t part = 0; part < plan.panel_slabs(); ++part) {
          const Slab<T> slab = slabs.read(panel, part, task.last);
          if (!run.weights.slabs.defined())
            prefetcher =
                prefetching({slabs.weights_after(panel, part)}, block.products() * slab.channels * panel.columns);
          block.for_each([&](const IndirectRows& rows) {
            multiply(plan, run.out, run.in + panel.group * plan.k_channels(), rows, panel, slab,
                     epilogue.bias(panel.channel), finish, prefetcher);
          });
        }
      }
      if (!finishes_afterwards) epilogue.finish(block.targets(), task.first_channel, task.last_channel);
      moments.measure(task.block, 0, block.targets(), task.first_channel, task.last_channel);
    }
  });
  moments.combine();
  if (!finishes_afterwards) return;
  parallel_for(window.batch * pixels, target_pitch, [&](int64_t first, int64_t last) {
    epilogue.finish(first * target_pitch, last - first, 0, target_pitch);
  });
}

template void run_indirect(const Run<float>&);
template void run_indirect(const Run<double>&);

}  // namespace hem::detail::cpu

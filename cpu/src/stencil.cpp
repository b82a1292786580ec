#include "cpu/src/stencil.hpp"

#include <algorithm>
#include <utility>

namespace hem::detail::cpu {
namespace {

constexpr int64_t task_rows = 96;  // a multiple of every micro-tile's height

bool is_forward(Stencil::Direction direction) {
  switch (direction) {
    case Stencil::Direction::Forward:
      return true;
    case Stencil::Direction::Backward:
      return false;
  }
  unhandled("Stencil::Direction", direction);
}

bool same_taps(const Table<Tap>& a, const Table<Tap>& b) {
  return std::ranges::equal(a, b,
                            [](const Tap& x, const Tap& y) { return x.offset == y.offset && x.index == y.index; });
}

}  // namespace

int64_t Stencil::Axis::list_taps(int64_t target, Table<Tap>& taps) const {
  taps.clear();
  if (forward) {
    for (int64_t tap = 0; tap < window.kernel; ++tap) {
      if (const int64_t source = window.source(target, tap); source >= 0) taps.push_back({source, tap});
    }
  } else {
    window.for_each_reader(target, 0, window.kernel,
                           [&](int64_t output, int64_t tap) { taps.push_back({output, tap}); });
  }
  const int64_t source = taps.empty() ? 0 : taps.front().offset;
  for (Tap& tap : taps) tap.offset = (tap.offset - source) * source_pitch;
  return source;
}

void Stencil::Axis::split() {
  const int64_t targets = forward ? window.out : window.map.size;
  Table<Tap> taps;
  Table<Tap> previous;
  for (int64_t phase = 0; phase < std::min(period, targets); ++phase) {
    for (int64_t target = phase; target < targets; target += period) {
      taps.swap(previous);
      const int64_t source = list_taps(target, taps);
      if (target != phase && same_taps(taps, previous)) {
        AxisRegion& region = regions.back();
        if (region.count == 1) region.source_step = source - region.source;
        if (source == region.source + region.count * region.source_step) {
          ++region.count;
          continue;
        }
      }
      regions.push_back({.target = target, .source = source, .source_step = 0, .count = 1});
    }
  }
}

Stencil::Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch, int64_t images)
    : batch_(window.batch),
      images_(std::min(images, batch_)),
      source_image_(source_pitch),
      target_image_(target_pitch) {
  const bool forward = is_forward(direction);
  for (int a = 2; a >= 0; --a) {
    const WindowAxis& axis = window.axes[a];
    axes_[a] = {.window = axis,
                .forward = forward,
                .period = forward ? 1 : axis.stride,
                .source_pitch = source_image_,
                .target_pitch = target_image_,
                .regions = {}};
    axes_[a].split();
    source_image_ *= forward ? axis.map.size : axis.out;
    target_image_ *= forward ? axis.out : axis.map.size;
  }
  for (const AxisRegion& depth : axes_[0].regions) {
    for (const AxisRegion& height : axes_[1].regions) {
      for (const AxisRegion& width : axes_[2].regions) {
        const int64_t region_rows = images_ * depth.count * height.count * width.count;
        first_tasks_.push_back(block_tasks_);
        block_tasks_ += ceil_div(region_rows, task_rows);
        block_rows_ += region_rows;
      }
    }
  }
}

// Makes `region` the one with that index.
void Stencil::select(Region& region, int64_t index) const {
  bool changed = false;
  for (int a = 2; a >= 0; --a) {
    const AxisRegion* chosen = &axes_[a].regions[unravel(index, std::ssize(axes_[a].regions))];
    if (std::exchange(region.axes[a], chosen) == chosen) continue;
    axes_[a].list_taps(chosen->target, region.axis_taps[a]);
    changed = true;
  }
  if (!changed) return;
  region.taps.resize(region.axis_taps[0].size() * region.axis_taps[1].size() * region.axis_taps[2].size());
  Tap* tap = region.taps.data();
  for (const Tap& d : region.axis_taps[0]) {
    for (const Tap& h : region.axis_taps[1]) {
      const int64_t row = (d.index * axes_[1].window.kernel + h.index) * axes_[2].window.kernel;
      for (const Tap& w : region.axis_taps[2]) *tap++ = {d.offset + h.offset + w.offset, row + w.index};
    }
  }
}

void Stencil::run(const Region& region, int64_t first_image, int64_t first_row, int64_t count,
                  FunctionRef<const IndirectRows&> kernel) const {
  int64_t first_source = 0;
  int64_t first_target = 0;
  int64_t source_steps[3];
  int64_t target_steps[3];
  for (int a = 0; a < 3; ++a) {
    first_source += region.axes[a]->source * axes_[a].source_pitch;
    first_target += region.axes[a]->target * axes_[a].target_pitch;
    source_steps[a] = region.axes[a]->source_step * axes_[a].source_pitch;
    target_steps[a] = region.axes[a]->count > 1 ? axes_[a].period * axes_[a].target_pitch : 0;
  }
  int64_t sources[task_rows];
  int64_t targets[task_rows];
  const int64_t width = region.axes[2]->count;
  int64_t w = unravel(first_row, width);
  int64_t h = unravel(first_row, region.axes[1]->count);
  int64_t d = unravel(first_row, region.axes[0]->count);
  int64_t image = first_image + first_row;
  for (int64_t row = 0; row < count;) {
    const int64_t source = first_source + image * source_image_ + d * source_steps[0] + h * source_steps[1];
    const int64_t target = first_target + image * target_image_ + d * target_steps[0] + h * target_steps[1];
    for (; w < width && row < count; ++w, ++row) {
      sources[row] = source + w * source_steps[2];
      targets[row] = target + w * target_steps[2];
    }
    w = 0;
    if (++h < region.axes[1]->count) continue;
    h = 0;
    if (++d < region.axes[0]->count) continue;
    d = 0;
    ++image;
  }
  kernel({.sources = sources,
          .targets = targets,
          .count = count,
          .taps = region.taps.data(),
          .tap_count = std::ssize(region.taps)});
}

void Stencil::visit(int64_t first_task, int64_t last_task, FunctionRef<const IndirectRows&> kernel) const {
  Region region;
  for (int64_t index = first_task; index < last_task; ++index) {
    int64_t block = index;
    const int64_t task = unravel(block, block_tasks_);
    const auto found = std::ranges::upper_bound(first_tasks_, task) - 1;
    select(region, found - first_tasks_.begin());
    const int64_t first_row = (task - *found) * task_rows;
    const int64_t left = std::min(images_, batch_ - block * images_) * region.pixels() - first_row;
    if (left > 0) run(region, block * images_, first_row, std::min(left, task_rows), kernel);
  }
}

void Stencil::for_each(int64_t row_cost, FunctionRef<const IndirectRows&> kernel) const {
  parallel_for(task_count(), block_rows_ / block_tasks_ * row_cost,
               [&](int64_t first, int64_t last) { visit(first, last, kernel); });
}

}  // namespace hem::detail::cpu

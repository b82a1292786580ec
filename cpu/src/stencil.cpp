#include "cpu/src/stencil.hpp"

#include <algorithm>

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

bool same_taps(const std::vector<Tap>& a, const std::vector<Tap>& b) {
  return std::ranges::equal(a, b,
                            [](const Tap& x, const Tap& y) { return x.offset == y.offset && x.index == y.index; });
}

}  // namespace

std::vector<Stencil::AxisRegion> Stencil::split_axis(const WindowAxis& axis, Direction direction, int64_t source_step,
                                                     int64_t target_step) {
  const bool forward = is_forward(direction);
  const int64_t targets = forward ? axis.out : axis.map.size;
  std::vector<AxisRegion> regions;
  std::vector<Tap> taps;
  for (int64_t target = 0; target < targets; ++target) {
    taps.clear();
    if (forward) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        if (const int64_t source = axis.source(target, tap); source >= 0) taps.push_back({source * source_step, tap});
      }
    } else {
      axis.for_each_reader(target, 0, axis.kernel,
                           [&](int64_t output, int64_t tap) { taps.push_back({output * source_step, tap}); });
    }
    const int64_t source = taps.empty() ? 0 : taps.front().offset;
    for (Tap& tap : taps) tap.offset -= source;

    // Neighbouring positions are the likeliest to share their taps, so the newest regions are tried first.
    auto found = std::find_if(regions.rbegin(), regions.rend(),
                              [&](const AxisRegion& region) { return same_taps(region.taps, taps); });
    AxisRegion& match = found != regions.rend() ? *found : regions.emplace_back(AxisRegion{taps, {}});
    match.positions.push_back({source, target * target_step});
  }
  return regions;
}

Stencil::Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch)
    : batch_(window.batch), source_image_(source_pitch), target_image_(target_pitch) {
  const bool forward = is_forward(direction);
  for (int a = 2; a >= 0; --a) {
    const WindowAxis& axis = window.axes[a];
    axes_[a] = split_axis(axis, direction, source_image_, target_image_);
    source_image_ *= forward ? axis.map.size : axis.out;
    target_image_ *= forward ? axis.out : axis.map.size;
  }
  for (const AxisRegion& depth : axes_[0]) {
    for (const AxisRegion& height : axes_[1]) {
      for (const AxisRegion& width : axes_[2]) {
        Region region{
            .axes = {&depth, &height, &width},
            .taps = {},
            .pixels = std::ssize(depth.positions) * std::ssize(height.positions) * std::ssize(width.positions)};
        for (const Tap& d : depth.taps) {
          for (const Tap& h : height.taps) {
            const int64_t row = (d.index * window.axes[1].kernel + h.index) * window.axes[2].kernel;
            for (const Tap& w : width.taps) region.taps.push_back({d.offset + h.offset + w.offset, row + w.index});
          }
        }
        regions_.push_back(std::move(region));
      }
    }
  }
}

void Stencil::run(const Region& region, int64_t first_image, int64_t first_row, int64_t count,
                  FunctionRef<const IndirectRows&> kernel) const {
  const std::vector<Position>& depths = region.axes[0]->positions;
  const std::vector<Position>& heights = region.axes[1]->positions;
  const std::vector<Position>& widths = region.axes[2]->positions;
  int64_t sources[task_rows];
  int64_t targets[task_rows];
  int64_t w = unravel(first_row, std::ssize(widths));
  int64_t h = unravel(first_row, std::ssize(heights));
  int64_t d = unravel(first_row, std::ssize(depths));
  int64_t image = first_image + first_row;
  for (int64_t row = 0; row < count;) {
    const int64_t source = image * source_image_ + depths[d].source + heights[h].source;
    const int64_t target = image * target_image_ + depths[d].target + heights[h].target;
    for (; w < std::ssize(widths) && row < count; ++w, ++row) {
      sources[row] = source + widths[w].source;
      targets[row] = target + widths[w].target;
    }
    w = 0;
    if (++h < std::ssize(heights)) continue;
    h = 0;
    if (++d < std::ssize(depths)) continue;
    d = 0;
    ++image;
  }
  kernel({.sources = sources,
          .targets = targets,
          .count = count,
          .taps = region.taps.data(),
          .tap_count = std::ssize(region.taps)});
}

void Stencil::for_each(int64_t images, int64_t row_cost, FunctionRef<const IndirectRows&> kernel) const {
  struct Task {
    const Region* region;
    int64_t first_row;
  };
  images = std::min(images, batch_);
  std::vector<Task> tasks;
  int64_t rows = 0;
  for (const Region& region : regions_) {
    for (int64_t row = 0; row < images * region.pixels; row += task_rows) tasks.push_back({&region, row});
    rows += images * region.pixels;
  }
  const int64_t per_block = std::ssize(tasks);
  parallel_for(ceil_div(batch_, images) * per_block, rows / per_block * row_cost, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      int64_t block = index;
      const Task& task = tasks[unravel(block, per_block)];
      const int64_t left = std::min(images, batch_ - block * images) * task.region->pixels - task.first_row;
      if (left > 0) run(*task.region, block * images, task.first_row, std::min(left, task_rows), kernel);
    }
  });
}

}  // namespace hem::detail::cpu

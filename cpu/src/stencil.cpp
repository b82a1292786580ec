#include "cpu/src/stencil.hpp"

#include <algorithm>

namespace hem::detail::cpu {
namespace {

constexpr int64_t task_rows = 96;  // a multiple of every register tile's height

bool same_taps(const std::vector<Tap>& a, const std::vector<Tap>& b) {
  return std::ranges::equal(a, b,
                            [](const Tap& x, const Tap& y) { return x.offset == y.offset && x.index == y.index; });
}

}  // namespace

std::vector<Stencil::AxisClass> Stencil::classify(const WindowAxis& axis, Direction direction, int64_t source_step,
                                                  int64_t target_step) {
  const bool forward = direction == Direction::Forward;
  const int64_t targets = forward ? axis.out : axis.map.size;
  std::vector<AxisClass> classes;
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

    // Neighbours are the likeliest to be alike, so the newest classes are tried first.
    auto found =
        std::find_if(classes.rbegin(), classes.rend(), [&](const AxisClass& c) { return same_taps(c.taps, taps); });
    AxisClass& match = found != classes.rend() ? *found : classes.emplace_back(AxisClass{taps, {}});
    match.members.push_back({source, target * target_step});
  }
  return classes;
}

Stencil::Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch)
    : batch_(window.batch), source_image_(source_pitch), target_image_(target_pitch) {
  const bool forward = direction == Direction::Forward;
  for (int a = 2; a >= 0; --a) {
    const WindowAxis& axis = window.axes[a];
    axes_[a] = classify(axis, direction, source_image_, target_image_);
    source_image_ *= forward ? axis.map.size : axis.out;
    target_image_ *= forward ? axis.out : axis.map.size;
  }
  for (const AxisClass& depth : axes_[0]) {
    for (const AxisClass& height : axes_[1]) {
      for (const AxisClass& width : axes_[2]) {
        PixelClass pixels{{&depth, &height, &width},
                          {},
                          std::ssize(depth.members) * std::ssize(height.members) * std::ssize(width.members)};
        for (const Tap& d : depth.taps) {
          for (const Tap& h : height.taps) {
            const int64_t row = (d.index * window.axes[1].kernel + h.index) * window.axes[2].kernel;
            for (const Tap& w : width.taps) pixels.taps.push_back({d.offset + h.offset + w.offset, row + w.index});
          }
        }
        classes_.push_back(std::move(pixels));
      }
    }
  }
}

void Stencil::run(const PixelClass& pixels, int64_t first_image, int64_t first_row, int64_t count,
                  FunctionRef<const IndirectRows&> kernel) const {
  const std::vector<Member>& depths = pixels.axes[0]->members;
  const std::vector<Member>& heights = pixels.axes[1]->members;
  const std::vector<Member>& widths = pixels.axes[2]->members;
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
  kernel({sources, targets, count, pixels.taps.data(), std::ssize(pixels.taps)});
}

void Stencil::for_each(int64_t images, int64_t row_cost, FunctionRef<const IndirectRows&> kernel) const {
  struct Task {
    const PixelClass* pixels;
    int64_t first_row;
  };
  images = std::min(images, batch_);
  std::vector<Task> tasks;
  int64_t rows = 0;
  for (const PixelClass& pixels : classes_) {
    for (int64_t row = 0; row < images * pixels.pixels; row += task_rows) tasks.push_back({&pixels, row});
    rows += images * pixels.pixels;
  }
  const int64_t per_block = std::ssize(tasks);
  parallel_for(ceil_div(batch_, images) * per_block, rows / per_block * row_cost, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      int64_t block = index;
      const Task& task = tasks[unravel(block, per_block)];
      const int64_t left = std::min(images, batch_ - block * images) * task.pixels->pixels - task.first_row;
      if (left > 0) run(*task.pixels, block * images, task.first_row, std::min(left, task_rows), kernel);
    }
  });
}

}  // namespace hem::detail::cpu

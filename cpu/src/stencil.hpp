#pragma once

// A Stencil turns a sliding window over channels-last images into IndirectRows, with no padded copy. It sorts the
// target pixels into regions whose pixels all read the same taps at the same relative offsets, so a kernel runs over a
// region with no test for borders. A 3x3 window with one pixel of constant padding gives nine regions: the interior,
// four edges and four corners. Going backward, each phase of a stride has regions of its own. Each axis is sorted
// separately, and a region is one choice from each axis. A large window gives many regions with many taps each, so a
// region's taps are listed only when it is visited.

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/table.hpp"
#include "framework/src/kernels/window.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

class Stencil {
 public:
  // Forward, the targets are the outputs and read the inputs; taps on the fill value are left out. Backward, the
  // targets are the inputs, and each reads the outputs whose windows cover it.
  enum class Direction : std::uint8_t { Forward, Backward };

  // A pitch is the number of elements in one pixel. It takes `images` images together, so that a region with few pixels
  // in each still gives a kernel several rows.
  Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch, int64_t images);

  // A task is some rows of one region.
  int64_t task_count() const { return ceil_div(batch_, images_) * block_tasks_; }
  void visit(int64_t first_task, int64_t last_task, FunctionRef<const IndirectRows&> kernel) const;
  // Visits all tasks in parallel.
  void for_each(int64_t row_cost, FunctionRef<const IndirectRows&> kernel) const;

 private:
  // Evenly spaced targets along an axis, whose first taps read evenly spaced sources. All count positions.
  struct AxisRegion {
    int64_t target;
    int64_t source;
    int64_t source_step;
    int64_t count;
  };
  struct Axis {
    // Lists a target's taps, with offsets from the first of them, and returns the source of that one.
    int64_t list_taps(int64_t target, Table<Tap>& taps) const;
    void split();

    WindowAxis window;
    bool forward;
    int64_t period;  // from one target of a region to the next
    int64_t source_pitch;
    int64_t target_pitch;
    Table<AxisRegion> regions;
  };
  struct Region {
    int64_t pixels() const { return axes[0]->count * axes[1]->count * axes[2]->count; }

    const AxisRegion* axes[3] = {};
    Table<Tap> axis_taps[3];
    Table<Tap> taps;
  };

  void select(Region& region, int64_t index) const;
  void run(const Region& region, int64_t first_image, int64_t first_row, int64_t count,
           FunctionRef<const IndirectRows&> kernel) const;

  int64_t batch_;
  int64_t images_;
  int64_t source_image_;
  int64_t target_image_;
  Axis axes_[3];
  // For one block of images.
  Table<int64_t> first_tasks_;  // of each region
  int64_t block_tasks_ = 0;
  int64_t block_rows_ = 0;
};

}  // namespace hem::detail::cpu

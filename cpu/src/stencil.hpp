#pragma once

// A Stencil turns a sliding window over channels-last images into IndirectRows, with no padded copy. It sorts the
// target pixels into regions whose pixels all read the same taps at the same relative offsets, so a kernel runs over a
// region with no test for borders. A 3x3 window with one pixel of constant padding gives nine regions: the interior,
// four edges and four corners. Going backward, each phase of a stride has regions of its own. Each axis is sorted
// separately, and a region is one choice from each axis.

#include <vector>

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/window.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

class Stencil {
 public:
  // Forward, the targets are the outputs and read the inputs; taps on the fill value are left out. Backward, the
  // targets are the inputs, and each reads the outputs whose windows cover it.
  enum class Direction : std::uint8_t { Forward, Backward };

  // A pitch is the number of elements in one pixel.
  Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch);

  // Calls `kernel` on all targets, in parallel, with rows of one region at a time. It takes `images` images together,
  // so that a region with few pixels in each still gives the kernel several rows.
  void for_each(int64_t images, int64_t row_cost, FunctionRef<const IndirectRows&> kernel) const;

 private:
  struct Position {
    int64_t source;
    int64_t target;
  };
  struct AxisRegion {
    std::vector<Tap> taps;
    std::vector<Position> positions;
  };
  struct Region {
    const AxisRegion* axes[3];
    std::vector<Tap> taps;
    int64_t pixels;
  };

  static std::vector<AxisRegion> split_axis(const WindowAxis& axis, Direction direction, int64_t source_step,
                                            int64_t target_step);
  void run(const Region& region, int64_t first_image, int64_t first_row, int64_t count,
           FunctionRef<const IndirectRows&> kernel) const;

  int64_t batch_;
  int64_t source_image_;
  int64_t target_image_;
  std::vector<AxisRegion> axes_[3];
  std::vector<Region> regions_;
};

}  // namespace hem::detail::cpu

#pragma once

#include <vector>

#include "cpu/src/simd/kernels.hpp"
#include "framework/src/kernels/window.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

// Sorts the pixels of a window op into classes that read the same taps at the same relative places: the interior,
// each kind of border, each phase of a stride. A kernel then runs over a class without a test or a padded copy.
class Stencil {
 public:
  // Forward, an output reads inputs, and taps on the fill value are left out. Backward, an input reads outputs.
  enum class Direction : std::uint8_t { Forward, Backward };

  // A pitch is the number of elements in one pixel.
  Stencil(const Window& window, Direction direction, int64_t source_pitch, int64_t target_pitch);

  // Runs over all targets in parallel. Rare classes fill their rows from up to `images` images at a time.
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

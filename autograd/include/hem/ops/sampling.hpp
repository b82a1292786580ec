#pragma once

#include <hem/ops/pooling.hpp>
#include <hem/padding.hpp>

namespace hem {

/// PyTorch's padding modes `zeros`, `border` and `reflection` are Constant, Replicate and Reflect. As there, Reflect
/// mirrors at the coordinates -1 and 1, which without `align_corners` makes it Symmetric.
struct GridSampleOptions {
  InterpolateMode mode = InterpolateMode::Bilinear;  ///< as in PyTorch, Bilinear serves volumes too
  PadMode padding_mode = PadMode::Constant;
  bool align_corners = false;  ///< -1 and 1 are the centres of the outer pixels, and not their edges
};

/// Reads (N, C, H, W) at the points (x, y) of a grid of (N, H', W', 2), or (N, C, D, H, W) at the points (x, y, z) of
/// (N, D', H', W', 3). The input spans -1 to 1 on each axis. A coordinate of NaN gives NaN.
Tensor grid_sample(const TensorArg& x, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid of the affine maps `theta`: (N, 2, 3) for a result of `size` (N, C, H, W), or (N, 3, 4) for (N, C, D, H,
/// W).
Tensor affine_grid(const TensorArg& theta, const Shape& size, bool align_corners = false);

}  // namespace hem

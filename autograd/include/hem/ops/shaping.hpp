#pragma once

#include <hem/padding.hpp>
#include <hem/tensor.hpp>
#include <vector>

namespace hem {

/// Pads the last axes by pairs of amounts, last axis first. Amounts may be negative, or wider than the input.
/// The result is always new storage, in the input's layout.
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadMode mode = PadMode::Constant, Scalar value = 0);
/// Pads any axes, each in its own mode.
Tensor pad_axes(const Tensor& x, const std::vector<AxisPad>& axes, Scalar value = 0);

/// A new tensor of the shape that `x` and `shape` broadcast to. They align on the right, either may have size 1,
/// and -1 counts as 1.
Tensor expand_copy(const Tensor& x, const Shape& shape);

/// Joins tensors along an axis that they have.
Tensor cat(const std::vector<Tensor>& tensors, int64_t axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int64_t axis = 0);

/// Int64 zeros and ones on a new last axis. With -1 classes, the largest label decides.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);
/// The rows of `weight` that the integers name, on a new last axis. The row `padding_idx` gets no gradient.
Tensor embedding(const TensorArg& indices, const Tensor& weight, std::optional<int64_t> padding_idx = std::nullopt);

/// From (..., C * r * r, H, W) to (..., C, H * r, W * r), and back.
Tensor pixel_shuffle(const TensorArg& x, int64_t upscale_factor);
Tensor pixel_unshuffle(const TensorArg& x, int64_t downscale_factor);

}  // namespace hem

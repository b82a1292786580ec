#pragma once

// What convolution and pooling share: an input of (N, C, ...) or (C, ...), and a window that slides over it.

#include "autograd/src/op.hpp"

namespace hem::detail {

// Such as "conv2d".
inline std::string op_name(std::string_view stem, int64_t dims) {
  return std::string(stem) + static_cast<char>('0' + dims) + 'd';
}

// Checks the shape, and adds a batch axis of 1 if there is none. Only that axis may be empty.
inline Shape batched_shape(std::string_view op, int64_t dims, const Shape& shape) {
  require(shape.rank() == dims + 1 || shape.rank() == dims + 2, op, ": needs an input with ", dims + 2,
          " axes (N, C, ...), or ", dims + 1, " without the batch, got shape ", shape);
  Shape batched = shape;
  if (shape.rank() == dims + 1) batched.insert(0, 1);
  for (int64_t axis = 1; axis < batched.rank(); ++axis)
    require(batched[axis] > 0, op, ": only the batch may be empty, got shape ", shape);
  return batched;
}

// Runs `body` on the input with a batch axis, and takes the axis off again if it was added.
template <class Body>
Tensor with_batch(int64_t dims, const Tensor& x, const Body& body) {
  return x.dim() == dims + 2 ? body(x) : body(x.unsqueeze(0)).squeeze(0);
}

// The length that a dilated kernel covers.
inline int64_t kernel_extent(std::string_view op, int64_t kernel, int64_t dilation) {
  require(kernel - 1 <= max_extent / dilation, op, ": a kernel of ", kernel, " with dilation ", dilation,
          " is too large");
  return (kernel - 1) * dilation + 1;
}

// A Window always has three axes, and an op with fewer uses the last ones.
inline WindowAxis& window_axis(Window& window, int64_t dims, int64_t axis) { return window.axes[3 - dims + axis]; }

inline Array channels_last_array(const Tensor& x) { return dense(array_of(x), channels_last(x.dim())); }
inline Array new_channels_last(const Tensor& like, const Shape& shape) {
  return array_of(like).empty_like(shape, channels_last(shape.rank()));
}

// A value for each channel, shaped to broadcast against (N, C, ...) of that rank.
inline Tensor along_channels(const Tensor& values, int64_t rank) {
  Shape shape = Shape::filled(rank - 1, 1);
  shape[0] = values.numel();
  return values.reshape(shape);
}

}  // namespace hem::detail

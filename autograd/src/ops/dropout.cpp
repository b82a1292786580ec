#include <hem/ops/activation.hpp>

#include "autograd/src/op.hpp"
#include "autograd/src/ops/fused.hpp"

namespace hem {

using namespace detail;

Tensor detail::drop(std::string_view op, const Tensor& x, int64_t drawn_axes, double p, bool training) {
  require(p >= 0 && p <= 1, op, ": p must be from 0 to 1, got ", p);
  if (!training || p == 0) return x;
  if (is_tracing()) return traced("dropout", {x}, {{"drawn_axes", drawn_axes}, {"p", p}});
  require(is_floating_point(x.dtype()), op, ": needs a floating-point tensor, got ", x.dtype());
  Shape mask_shape = x.shape();
  for (int64_t axis = drawn_axes; axis < x.dim(); ++axis) mask_shape[axis] = 1;
  const Array mask = array_of(x).empty_like(mask_shape);
  draw(
      mask,
      {.kind = Sequence::Kind::DropoutMask, .real_scale = p == 1 ? 0 : 1 / (1 - p), .drop_rate = static_cast<float>(p)},
      default_generator());
  // The draws go by logical element. In the input's layout, they meet it and its gradient in memory order.
  return x * wrap(dense(mask, array_of(x).layout()));
}

Tensor dropout(const Tensor& x, double p, bool training) { return drop("dropout", x, x.dim(), p, training); }

Tensor dropout2d(const Tensor& x, double p, bool training) {
  require(x.dim() == 3 || x.dim() == 4, "dropout2d: needs (N, C, H, W) or (N, C, L), got shape ", array_of(x).shape);
  return drop("dropout2d", x, 2, p, training);
}

Tensor dropout1d(const TensorArg& x, double p, bool training) {
  require(x.dim() == 2 || x.dim() == 3, "dropout1d: needs (N, C, L) or (C, L), got shape ", array_of(x).shape);
  return drop("dropout1d", x, x.dim() - 1, p, training);
}

Tensor dropout3d(const TensorArg& x, double p, bool training) {
  require(x.dim() == 4 || x.dim() == 5, "dropout3d: needs (N, C, D, H, W) or (C, D, H, W), got shape ",
          array_of(x).shape);
  return drop("dropout3d", x, x.dim() - 3, p, training);
}

Tensor stochastic_depth(const TensorArg& x, double p, StochasticDepthMode mode, bool training) {
  switch (mode) {
    case StochasticDepthMode::Row:
      return drop("stochastic_depth", x, 1, p, training);
    case StochasticDepthMode::Batch:
      return drop("stochastic_depth", x, 0, p, training);
  }
  unhandled("StochasticDepthMode", mode);
}

}  // namespace hem

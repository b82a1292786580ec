#include <hem/ops/activation.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor drop(std::string_view op, const Tensor& x, const Shape& mask_shape, double p, bool training) {
  require(p >= 0 && p <= 1, op, ": p must be from 0 to 1, got ", p);
  if (!training || p == 0) return x;
  require(is_floating_point(x.dtype()), op, ": needs a floating-point tensor, got ", x.dtype());
  const Array mask = array_of(x).empty_like(mask_shape);
  draw(
      mask,
      {.kind = Sequence::Kind::DropoutMask, .real_scale = p == 1 ? 0 : 1 / (1 - p), .drop_rate = static_cast<float>(p)},
      default_generator());
  // The draws go by logical element. In the input's layout, they meet it and its gradient in memory order.
  return x * wrap(dense(mask, array_of(x).layout()));
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) { return drop("dropout", x, x.shape(), p, training); }

Tensor dropout2d(const Tensor& x, double p, bool training) {
  require(x.dim() == 3 || x.dim() == 4, "dropout2d: needs (N, C, H, W) or (N, C, L), got shape ", x.shape());
  Shape mask = Shape::filled(x.dim(), 1);
  mask[0] = x.size(0);
  mask[1] = x.size(1);
  return drop("dropout2d", x, mask, p, training);
}

}  // namespace hem

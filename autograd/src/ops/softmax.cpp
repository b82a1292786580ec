#include <hem/ops/activation.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor softmax_grad(const Tensor& grad, const Tensor& y, int64_t axis, bool is_log) {
  if (is_grad_enabled()) return is_log ? grad - exp(y) * grad.sum(axis, true) : y * (grad - (grad * y).sum(axis, true));
  const Array result = array_of(y).empty_like();
  if (result.numel() > 0) backend(result).softmax_backward(result, array_of(grad), array_of(y), axis, is_log);
  return wrap(result);
}

Tensor softmax_along(const char* op, const Tensor& x, int64_t axis, bool is_log) {
  if (is_tracing()) return traced(op, {x}, {{"axis", axis}});
  require(is_floating_point(x.dtype()), op, ": needs a floating-point tensor, got ", x.dtype());
  axis_flags(op, axis, x.dim());  // checks the axis, also for a tensor of rank 0
  if (x.dim() == 0) return softmax_along(op, x.unsqueeze(0), 0, is_log).squeeze();
  if (const DType wide = compute_type(x.dtype()); wide != x.dtype())
    return softmax_along(op, x.to(wide), axis, is_log).to(x.dtype());

  axis = checked_axis(op, axis, x.dim());
  const ProfileScope scope(op, array_of(x).shape);
  const Array result = array_of(x).empty_like();
  if (result.numel() > 0) backend(result).softmax(result, array_of(x), axis, is_log);
  return record_builtin(op, wrap(result), {.inputs = {x}, .keep_output = true},
                        [=](const Tensor& grad, const Context& context) {
                          return Gradients{softmax_grad(grad, context.output(), axis, is_log)};
                        });
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) { return softmax_along("softmax", x, axis, /*is_log=*/false); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return softmax_along("log_softmax", x, axis, /*is_log=*/true); }

}  // namespace hem

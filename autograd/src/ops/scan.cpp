// Running sums and products are both the recurrence y[i] = factor[i] * y[i - 1] + term[i]. Its derivative is the same
// recurrence from the other end, so nothing is divided, and zeros need no care.

#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// Either of the first two may be undefined. `name` must be a string literal.
Tensor scan(std::string_view name, const Tensor& factors, const Tensor& terms, int64_t axis, bool reverse) {
  const Array& model = array_of(terms.defined() ? terms : factors);
  const ProfileScope scope(name, model.shape);
  const Shape layout = model.layout();
  const Array result = model.empty_like(model.shape, layout);
  const auto operand = [&](const Tensor& x) { return x.defined() ? dense(array_of(x), layout) : Array(); };
  if (result.numel() > 0)
    backend(result).scan(result, operand(factors), operand(terms), result.split(axis, layout), reverse);
  const auto rule = [=, start = terms.defined() ? 0 : 1](const Tensor& grad, const Context& context) {
    // Each element's neighbour in the direction of the scan, or against it.
    const auto shifted = [&](const Tensor& x, bool ahead, int beyond) {
      const int64_t before = ahead == reverse ? 1 : -1;
      return x.defined() && x.numel() > 0 ? pad_axes(x, {{axis, before, -before}}, beyond) : x;
    };
    const Tensor sums = scan(name, shifted(context.saved(0), /*ahead=*/true, 1), grad, axis, !reverse);
    return Gradients{context.needs_grad(0) ? sums * shifted(context.output(), /*ahead=*/false, start) : Tensor(),
                     context.needs_grad(1) ? sums : Tensor()};
  };
  return record_builtin(name, wrap(result),
                        {.inputs = {factors, terms}, .saved = {factors}, .keep_output = factors.requires_grad()}, rule);
}

Tensor running(std::string_view name, const Tensor& input, int64_t axis, bool multiplies) {
  if (is_tracing()) return traced(name, {input}, {{"axis", axis}});
  axis_flags(name, axis, input.dim());  // checks the axis, also for a tensor of rank 0
  if (input.dim() == 0) return running(name, input.unsqueeze(0), 0, multiplies).squeeze();
  const Tensor x = input.to(compute_type(input.dtype()));
  const Tensor result = scan(name, multiplies ? x : Tensor(), multiplies ? Tensor() : x,
                             checked_axis(name, axis, x.dim()), /*reverse=*/false);
  return is_floating_point(x.dtype()) ? result.to(input.dtype()) : result;
}

}  // namespace

Tensor Tensor::cumsum(int64_t axis) const { return running("cumsum", *this, axis, /*multiplies=*/false); }
Tensor Tensor::cumprod(int64_t axis) const { return running("cumprod", *this, axis, /*multiplies=*/true); }

}  // namespace hem

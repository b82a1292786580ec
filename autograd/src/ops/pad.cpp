// Padding and its backward pass, which is called folding. The two are adjoint linear maps, apart from the fill value,
// so each is the other's derivative. Both follow the PadMap, and neither saves a tensor.

#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"
#include "autograd/src/ops/fused.hpp"

namespace hem {

using namespace detail;

namespace {

// The adjoint of padding: each input element sums the places that it was copied to.
Tensor fold(const Tensor& padded, PadMap map) {
  const Array terms = to_dtype(array_of(padded), compute_type(padded.dtype()));
  const Shape layout = terms.layout();
  const Array sums = terms.empty_like(map.input_shape(), layout);
  if (terms.numel() > 0 && sums.numel() > 0) {
    backend(sums).fold(sums, dense(terms, layout), layout, map);
  } else {
    fill(sums, 0);
  }
  map.fill = 0;  // a constant, which drops out of the derivative
  return record_builtin(
      "pad_backward", wrap(to_dtype(sums, padded.dtype())), {.inputs = {padded}},
      [map = std::move(map)](const Tensor& grad, const Context&) { return Gradients{detail::pad(grad, map)}; });
}

Tensor traced_pad(const Tensor& x, const Padding& padding) {
  Shape axes, before, after, modes;
  for (const AxisPad& pad : padding.axes()) {
    axes.push_back(pad.axis);
    before.push_back(pad.before);
    after.push_back(pad.after);
    modes.push_back(static_cast<int64_t>(pad.mode));
  }
  return traced("pad", {x},
                {{"axes", axes}, {"before", before}, {"after", after}, {"modes", modes}, {"value", padding.fill()}});
}

}  // namespace

Tensor detail::pad(const Tensor& x, const PadMap& map) {
  const Array& input = array_of(x);
  const ProfileScope scope("pad", input.shape);
  const Shape layout = input.layout();
  const Array result = input.empty_like(map.output_shape(), layout);
  if (input.numel() > 0 && result.numel() > 0) {
    backend(result).pad(result, dense(input, layout), layout, map);
  } else {
    fill(result, map.fill);
  }
  return record_builtin("pad", wrap(result), {.inputs = {x}},
                        [map](const Tensor& grad, const Context&) { return Gradients{fold(grad, map)}; });
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadMode mode, Scalar value) {
  require(std::ssize(amounts) <= 2 * x.dim(), "pad: the amounts ", Shape(amounts), " are for more axes than shape ",
          array_of(x).shape, " has");
  if (is_tracing()) return traced_pad(x, Padding::from_amounts(amounts, mode, value));
  return detail::pad(x, PadMap("pad", Padding::from_amounts(amounts, mode, value), x.shape(), x.dtype()));
}

Tensor pad_axes(const Tensor& x, const std::vector<AxisPad>& axes, Scalar value) {
  if (is_tracing()) return traced_pad(x, Padding(axes, value));
  return detail::pad(x, PadMap("pad_axes", Padding(axes, value), x.shape(), x.dtype()));
}

}  // namespace hem

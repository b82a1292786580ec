#include <algorithm>
#include <cmath>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// The shapes of a reduction's result, with the reduced axes as 1 and without them.
struct Reduced {
  Reduced(std::string_view op, const Tensor& x, const Ints& axes) : keepdim_shape(x.shape()) {
    const Shape flags = axis_flags(op, axes, x.dim());
    for (int64_t axis = 0; axis < x.dim(); ++axis) {
      if (flags[axis] == 0) {
        squeezed_shape.push_back(keepdim_shape[axis]);
      } else {
        count *= keepdim_shape[axis];
        keepdim_shape[axis] = 1;
      }
    }
  }

  const Shape& shape(bool keepdim) const { return keepdim ? keepdim_shape : squeezed_shape; }

  Shape keepdim_shape;
  Shape squeezed_shape;
  int64_t count = 1;  // of the elements that are reduced to each result
};

Tensor reduce(std::string_view name, ReduceOp op, const Tensor& x, const Reduced& reduced, bool keepdim, DType dtype) {
  const ReduceTraits traits = traits_of(op);
  require(traits.adds || reduced.count > 0, name, ": an empty axis of shape ", array_of(x).shape, " has no extreme");
  const ProfileScope scope(name, array_of(x).shape);
  const Array result = Array::empty(reduced.keepdim_shape, dtype, x.device());
  if (x.numel() > 0) {
    backend(result).reduce(op, result, array_of(x));
  } else {
    fill(result, traits.divides ? NAN : 0);
  }
  return wrap(result.reshaped(reduced.shape(keepdim)));
}

// Elements that tie for the extreme share its gradient. `grad` and `result` have the reduced axes as 1.
Tensor extreme_grad(const Tensor& grad, const Tensor& x, const Tensor& result) {
  constexpr MapOp op = MapOp::ExtremumBackward;
  const Tensor share = grad / elementwise_sum("ties", op, compute_type(x.dtype()), {1, x, result}, result.shape());
  if (!is_grad_enabled()) return elementwise("ties", op, x.dtype(), {share, x, result});
  return where(elementwise("ties", op, x.dtype(), {1, x, result}, DType::Bool), share.to(x.dtype()), 0);
}

Tensor traced_reduction(std::string_view name, const Tensor& x, const Ints& axes, bool keepdim) {
  return traced(name, {x}, {{"axes", axes}, {"keepdim", keepdim}});
}

Tensor extreme(std::string_view name, ReduceOp op, const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced(name, x, axes);
  return record_builtin(
      name, reduce(name, op, x, reduced, keepdim, x.dtype()), {.inputs = {x}, .saved = {x}, .keep_output = true},
      [shape = reduced.keepdim_shape](const Tensor& grad, const Context& context) {
        return Gradients{extreme_grad(grad.reshape(shape), context.saved(0), context.output().reshape(shape))};
      });
}

// The p-th root. At 0 its slope is infinite, and PyTorch passes no gradient.
Tensor root(const Tensor& x, double p) {
  if (!needs_record(x) || p < 0) return pow(x, 1 / p);
  const Tensor vanishes = x == 0;
  return where(vanishes, 0, pow(where(vanishes, 1, x), 1 / p));
}

// About how many elements pass the test against 0. It counts in floats, which have vector kernels.
Tensor count_where(std::string_view name, MapOp test, const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced(name, x, axes);
  const DType dtype = x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return elementwise_sum(name, test, dtype, {x, 0}, reduced.keepdim_shape).reshape(reduced.shape(keepdim));
}

}  // namespace

Tensor detail::sum_to(Tensor x, const Shape& shape) {
  if (array_of(x).shape == shape) return x;
  const int64_t added = x.dim() - shape.rank();
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis < added || shape[axis - added] != x.size(axis)) axes.push_back(axis);
  }
  return x.sum(axes).reshape(shape);
}

Tensor Tensor::sum(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("sum", *this, axes, keepdim);
  const Reduced reduced("sum", *this, axes);
  return record_builtin(
      "sum", reduce("sum", ReduceOp::Sum, *this, reduced, keepdim, is_floating_point(dtype()) ? dtype() : DType::Int64),
      {.inputs = {*this}}, [keepdim_shape = reduced.keepdim_shape](const Tensor& grad, const Context& context) {
        return Gradients{grad.reshape(keepdim_shape).expand(context.input_shape(0))};
      });
}

Tensor Tensor::mean(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("mean", *this, axes, keepdim);
  require(is_floating_point(dtype()), "mean: needs a floating-point tensor, got ", dtype(),
          "; convert it with to(DType::Float32)");
  const Reduced reduced("mean", *this, axes);
  return record_builtin(
      "mean", reduce("mean", ReduceOp::Mean, *this, reduced, keepdim, dtype()), {.inputs = {*this}},
      [reduced](const Tensor& grad, const Context& context) {
        return Gradients{
            (grad.reshape(reduced.keepdim_shape) / std::max<int64_t>(reduced.count, 1)).expand(context.input_shape(0))};
      });
}

Tensor Tensor::var(const Ints& axes, const VarOptions& options) const {
  if (is_tracing())
    return traced("var", {*this}, {{"axes", axes}, {"keepdim", options.keepdim}, {"correction", options.correction}});
  require(is_floating_point(dtype()), "var: needs a floating-point tensor, got ", dtype(),
          "; convert it with to(DType::Float32)");
  const Reduced reduced("var", *this, axes);
  const double divisor = std::max(static_cast<double>(reduced.count) - options.correction, 0.0);
  const Tensor x = to(compute_type(dtype()));
  const Tensor centre = reduce("var", ReduceOp::Mean, x, reduced, /*keepdim=*/true, x.dtype());
  const Tensor squares = elementwise_sum("var", MapOp::SquaredError, x.dtype(), {x, centre}, reduced.keepdim_shape);
  const Tensor recorded = record_builtin(
      "var", squares, {.inputs = {x}, .saved = {x, centre}}, [axes](const Tensor& grad, const Context& context) {
        const Tensor& input = context.saved(0);
        if (is_grad_enabled()) return Gradients{2 * grad * (input - input.mean(axes, true))};
        return Gradients{
            elementwise("var", MapOp::SquaredErrorBackward, input.dtype(), {grad, input, context.saved(1)})};
      });
  return (recorded / divisor).reshape(reduced.shape(options.keepdim)).to(dtype());
}

Tensor Tensor::std(const Ints& axes, const VarOptions& options) const {
  if (is_tracing())
    return traced("std", {*this}, {{"axes", axes}, {"keepdim", options.keepdim}, {"correction", options.correction}});
  require(is_floating_point(dtype()), "std: needs a floating-point tensor, got ", dtype(),
          "; convert it with to(DType::Float32)");
  return root(to(compute_type(dtype())).var(axes, options), 2).to(dtype());
}

Tensor Tensor::norm(double p, const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced("norm", {*this}, {{"axes", axes}, {"keepdim", static_cast<bool>(keepdim)}, {"p", p}});
  require(is_floating_point(dtype()), "norm: needs a floating-point tensor, got ", dtype(),
          "; convert it with to(DType::Float32)");
  const Reduced reduced("norm", *this, axes);
  if (std::isinf(p)) return extreme("norm", p > 0 ? ReduceOp::Max : ReduceOp::Min, abs(), axes, keepdim);
  if (p == 0) return (*this != 0).sum(axes, keepdim).to(dtype());
  if (p == 1) return abs().sum(axes, keepdim);
  const Tensor x = to(compute_type(dtype()));
  if (p != 2) return root(x.abs().pow(p).sum(axes, keepdim), p).to(dtype());
  const Tensor squares = record_builtin(
      "norm", elementwise_sum("norm", MapOp::Square, x.dtype(), {x}, reduced.keepdim_shape),
      {.inputs = {x}, .saved = {x}},
      [](const Tensor& grad, const Context& context) { return Gradients{context.saved(0) * (2 * grad)}; });
  return root(squares, 2).reshape(reduced.shape(keepdim)).to(dtype());
}

Tensor Tensor::any(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("any", *this, axes, keepdim);
  return count_where("any", MapOp::NotEqual, *this, axes, keepdim) > 0;
}
Tensor Tensor::all(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("all", *this, axes, keepdim);
  return count_where("all", MapOp::Equal, *this, axes, keepdim) == 0;
}

Tensor Tensor::max(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("max", *this, axes, keepdim);
  return extreme("max", ReduceOp::Max, *this, axes, keepdim);
}
Tensor Tensor::min(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("min", *this, axes, keepdim);
  return extreme("min", ReduceOp::Min, *this, axes, keepdim);
}

Tensor Tensor::argmax(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("argmax", *this, axes, keepdim);
  return reduce("argmax", ReduceOp::ArgMax, *this, Reduced("argmax", *this, axes), keepdim, DType::Int64);
}

Tensor Tensor::argmin(const Ints& axes, KeepDim keepdim) const {
  if (is_tracing()) return traced_reduction("argmin", *this, axes, keepdim);
  return reduce("argmin", ReduceOp::ArgMin, *this, Reduced("argmin", *this, axes), keepdim, DType::Int64);
}

}  // namespace hem

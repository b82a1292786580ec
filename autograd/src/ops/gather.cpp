// Selection with an index for each element, and the ops that first find those indices: by a mask, or by sorting.
// Gathering and scattered adding are adjoint, so each is the other's derivative.

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// Int64, and with the strides that they have, since indices are often expanded.
Array checked_indices(const char* op, const Tensor& x, int64_t axis, const Tensor& indices) {
  require_same_device(op, x, indices);
  bool fits = indices.dim() == x.dim();
  for (int64_t other = 0; fits && other < x.dim(); ++other)
    fits = other == axis || indices.size(other) <= x.size(other);
  require(fits, op, ": indices of shape ", indices.shape(), " need the rank of shape ", x.shape(),
          ", and may be larger only on axis ", axis);
  require(x.size(axis) > 0 || indices.numel() == 0, op, ": there is nothing to choose from on axis ", axis,
          " of shape ", x.shape());
  return indices.dtype() == DType::Int64 ? array_of(indices) : index_array(op, indices);
}

// The part of `x` that indices of that shape reach: its first places on every axis but the one that is `kept` whole.
Tensor reached(Tensor x, const Shape& shape, int64_t kept = -1) {
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis != kept && shape[axis] < x.size(axis)) x = x.slice(axis, 0, shape[axis]);
  }
  return x;
}

Tensor scattered(const char* op, const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& source,
                 bool adds) {
  axis = checked_axis(op, axis, x.dim());
  const Array places = checked_indices(op, x, axis, indices);
  require_same_device(op, x, source);
  require(source.dtype() == x.dtype(), op, ": the tensor is ", x.dtype(), " and the source ", source.dtype(),
          "; convert one with to(dtype)");
  const Tensor values = source.dim() == x.dim() ? reached(source, places.shape) : source;
  require(values.shape() == places.shape, op, ": a source of shape ", source.shape(),
          " does not cover indices of shape ", places.shape);
  if (const DType wide = compute_type(x.dtype()); adds && wide != x.dtype())
    return scattered(op, x.to(wide), axis, indices, values.to(wide), adds).to(x.dtype());

  const ProfileScope scope(op, places.shape);
  const Tensor result = wrap(copy_of(array_of(x), array_of(x).layout()));
  if (places.numel() > 0)
    backend(places).scatter(array_of(reached(result, places.shape, axis)), array_of(values), axis, places, adds, op);
  return record_builtin(op, result, {.inputs = {x, values}, .saved = {indices}},
                        [axis, adds](const Tensor& grad, const Context& context) {
                          return Gradients{
                              adds || !context.needs_grad(0) ? grad : grad.scatter(axis, context.saved(0), 0),
                              context.needs_grad(1) ? grad.gather(axis, context.saved(0)) : Tensor()};
                        });
}

void require_mask(std::string_view op, const Tensor& x, const Tensor& mask) {
  require(mask.dtype() == DType::Bool, op, ": the mask must be bool, got ", mask.dtype(), "; compare it with 0");
  require_same_device(op, x, mask);
}

ValuesAndIndices first_sorted(std::string_view op, const Tensor& x, int64_t axis, int64_t count, bool descending) {
  if (is_tracing()) {
    const Tensor indices = traced("argsort", {x}, {{"axis", axis}, {"count", count}, {"descending", descending}});
    return {.values = x.gather(axis, indices), .indices = indices};
  }
  const ProfileScope scope(op, array_of(x).shape);
  const Array lines = contiguous(to_dtype(array_of(x.detach().transpose(axis, -1)), compute_type(x.dtype())));
  Shape shape = lines.shape;
  shape[x.dim() - 1] = count;
  const Array order = Array::empty(shape, DType::Int64, x.device());
  if (order.numel() > 0) {
    const int64_t rows = order.numel() / count;
    backend(order).argsort(order.reshaped({rows, count}), lines.reshaped({rows, x.size(axis)}), descending);
  }
  const Tensor indices = wrap(dense(array_of(wrap(order).transpose(axis, -1)), array_of(x).layout()));
  return {.values = x.gather(axis, indices), .indices = indices};
}

}  // namespace

Tensor Tensor::gather(int64_t axis, const Tensor& indices) const {
  if (is_tracing()) return traced("gather", {*this, indices}, {{"axis", axis}});
  axis = checked_axis("gather", axis, dim());
  const Array places = checked_indices("gather", *this, axis, indices);
  const Tensor x = reached(*this, places.shape, axis);
  const ProfileScope scope("gather", places.shape);
  const Array result = array_of(x).empty_like(places.shape, array_of(x).layout());
  if (result.numel() > 0) backend(result).gather(result, array_of(x), axis, places, "gather");
  return record_builtin(
      "gather", wrap(result), {.inputs = {x}, .saved = {indices}}, [axis](const Tensor& grad, const Context& context) {
        return Gradients{
            zeros({}, grad.options()).expand(context.input_shape(0)).scatter_add(axis, context.saved(0), grad)};
      });
}

Tensor Tensor::scatter(int64_t axis, const Tensor& indices, const TensorOrScalar& source) const {
  if (is_tracing()) return traced("scatter", {*this, indices, source.tensor()}, {{"axis", axis}, {"source", source}});
  require(source.scalar().fits(dtype()), "scatter: the value ", source.scalar(), " does not fit ", dtype());
  const Tensor values =
      source.tensor().defined() ? source.tensor() : full({}, source.scalar(), options()).expand(indices.shape());
  return scattered("scatter", *this, axis, indices, values, /*adds=*/false);
}

Tensor Tensor::scatter_add(int64_t axis, const Tensor& indices, const Tensor& source) const {
  if (is_tracing()) return traced("scatter_add", {*this, indices, source}, {{"axis", axis}});
  return scattered("scatter_add", *this, axis, indices, source, /*adds=*/true);
}

Tensor Tensor::masked_fill(const Tensor& mask, const TensorOrScalar& value) const {
  require_mask("masked_fill", *this, mask);
  broadcast_shapes("masked_fill", array_of(*this).shape, array_of(mask).shape);
  require(value.scalar().fits(dtype()), "masked_fill: the value ", value.scalar(), " does not fit ", dtype());
  return where(mask, value.tensor().defined() ? value.tensor().to(dtype()) : full({}, value.scalar(), options()),
               *this);
}

Tensor Tensor::masked_select(const Tensor& mask) const {
  if (is_tracing()) return traced("masked_select", {*this, mask});
  require_mask("masked_select", *this, mask);
  const Shape common = broadcast_shapes("masked_select", shape(), mask.shape());
  return expand(common).flatten().gather(0, mask.expand(common).flatten().nonzero().flatten());
}

Tensor Tensor::nonzero() const {
  if (is_tracing()) return traced("nonzero", {*this});
  const Tensor mask = (dtype() == DType::Bool ? *this : *this != 0).contiguous();
  const ProfileScope scope("nonzero", shape());
  const Array places = Array::empty({mask.sum().item<int64_t>(), dim()}, DType::Int64, device());
  if (places.numel() > 0) backend(places).nonzero(places, array_of(mask));
  return wrap(places);
}

ValuesAndIndices Tensor::sort(int64_t axis, bool descending) const {
  return first_sorted("sort", *this, axis, size(checked_axis("sort", axis, dim())), descending);
}

ValuesAndIndices Tensor::topk(int64_t k, int64_t axis, bool largest, bool /*sorted*/) const {
  const int64_t length = size(checked_axis("topk", axis, dim()));
  require(k >= 0 && k <= length, "topk: k must be from 0 to ", length, " on axis ", axis, " of shape ",
          array_of(*this).shape, ", got ", k);
  return first_sorted("topk", *this, axis, k, largest);
}

}  // namespace hem

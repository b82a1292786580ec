#include <algorithm>
#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor record_view(std::string_view name, const Tensor& x, Array view, BackwardRule rule) {
  return record_builtin(name, wrap(std::move(view)), {.inputs = {x}}, std::move(rule));
}

// The adjoint of slicing: `x` among zeros, at every `step`-th place from `start`.
Tensor slice_backward(const Tensor& x, int64_t axis, int64_t size, int64_t start, int64_t step) {
  const Array& part = array_of(x);
  Shape shape = part.shape;
  shape[axis] = size;
  const Array whole = part.empty_like(shape, part.layout());
  fill(whole, 0);
  assign(whole.slice(axis, start, part.shape[axis], step), part);
  return record_builtin(
      "slice_backward", wrap(whole), {.inputs = {x}}, [=](const Tensor& grad, const Context& context) {
        return Gradients{grad.slice(axis, start, std::nullopt, step).slice(axis, 0, context.input_shape(0)[axis])};
      });
}

}  // namespace

Tensor Tensor::reshape(const Shape& shape) const {
  if (is_tracing()) return traced("reshape", {*this}, {{"shape", shape}});
  const Array& array = array_of(*this);
  Shape sizes = shape;
  int64_t* const inferred = std::ranges::find(sizes, -1);
  if (inferred != sizes.end()) *inferred = 1;
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }), "reshape: shape ", shape,
          " may have one -1 and no other negative size");
  if (inferred != sizes.end()) {
    require(sizes.numel() > 0, "reshape: the -1 in ", shape, " could be any size, because another size is 0");
    *inferred = array.numel() / sizes.numel();
  }
  require(sizes.numel() == array.numel(), "reshape: shape ", shape, " cannot hold the ", array.numel(), " elements of ",
          array.shape);
  return record_view("reshape", *this, array.reshaped(sizes), [](const Tensor& grad, const Context& context) {
    return Gradients{grad.reshape(context.input_shape(0))};
  });
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  if (is_tracing()) return traced("flatten", {*this}, {{"start_dim", start_dim}, {"end_dim", end_dim}});
  Shape sizes = dim() == 0 ? Shape{1} : shape();
  const int64_t first = checked_axis("flatten", start_dim, sizes.rank());
  const int64_t last = checked_axis("flatten", end_dim, sizes.rank());
  require(first <= last, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim, " in shape ", sizes);
  for (int64_t axis = last; axis > first; --axis) {
    sizes[first] *= sizes[axis];
    sizes.erase(axis);
  }
  return reshape(sizes);
}

Tensor Tensor::permute(const Shape& axes) const {
  if (is_tracing()) return traced("permute", {*this}, {{"axes", axes}});
  require(axes.rank() == dim(), "permute: needs one entry for each axis of ", array_of(*this).shape, ", got ", axes);
  Shape order = axes;
  Shape inverse = Shape::filled(dim(), -1);
  for (int64_t place = 0; place < dim(); ++place) {
    order[place] = checked_axis("permute", axes[place], dim());
    require(inverse[order[place]] < 0, "permute: ", axes, " names an axis twice");
    inverse[order[place]] = place;
  }
  return record_view("permute", *this, array_of(*this).permute(order),
                     [inverse](const Tensor& grad, const Context&) { return Gradients{grad.permute(inverse)}; });
}

Tensor Tensor::transpose(int64_t first, int64_t second) const {
  Shape axes = row_major(dim());
  std::swap(axes[checked_axis("transpose", first, dim())], axes[checked_axis("transpose", second, dim())]);
  return permute(axes);
}

Tensor Tensor::squeeze() const { return squeeze({}); }

Tensor Tensor::squeeze(const Ints& axes) const {
  if (is_tracing()) return traced("squeeze", {*this}, {{"axes", axes}});
  const Shape named = axis_flags("squeeze", axes, dim());
  Shape sizes;
  for (int64_t axis = 0; axis < dim(); ++axis) {
    if (named[axis] == 0 || size(axis) != 1) sizes.push_back(size(axis));
  }
  return reshape(sizes);
}

Tensor Tensor::unsqueeze(int64_t axis) const {
  if (is_tracing()) return traced("unsqueeze", {*this}, {{"axis", axis}});
  Shape sizes = shape();
  sizes.insert(checked_axis("unsqueeze", axis, dim() + 1), 1);
  return reshape(sizes);
}

Tensor Tensor::expand(const Shape& shape) const {
  if (is_tracing()) return traced("expand", {*this}, {{"shape", shape}});
  const Array& array = array_of(*this);
  const int64_t added = shape.rank() - array.rank();
  require(added >= 0, "expand: shape ", shape, " has fewer axes than the tensor's ", array.shape);
  Shape sizes = shape;
  for (int64_t axis = 0; axis < array.rank(); ++axis) {
    int64_t& size = sizes[added + axis];
    if (size == -1) size = array.shape[axis];
    require(size == array.shape[axis] || array.shape[axis] == 1, "expand: cannot expand ", array.shape, " to ", shape,
            "; only an axis of size 1 can change");
  }
  return record_view("expand", *this, array.expand(sizes), [](const Tensor& grad, const Context& context) {
    return Gradients{sum_to(grad, context.input_shape(0))};
  });
}

Tensor expand_copy(const Tensor& x, const Shape& shape) {
  if (is_tracing()) return traced("expand_copy", {x}, {{"shape", shape}});
  Shape sizes = shape;
  std::ranges::replace(sizes, -1, 1);
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }), "expand_copy: shape ", shape,
          " has a negative size other than -1");
  return x.expand(broadcast_shapes("expand_copy", x.shape(), sizes)).clone();
}

Tensor Tensor::slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) const {
  if (is_tracing()) return traced("slice", {*this}, {{"axis", axis}, {"start", start}, {"end", end}, {"step", step}});
  axis = checked_axis("slice", axis, dim());
  require(step > 0, "slice: the step must be positive, got ", step, "; flip reverses an axis");
  const int64_t length = size(axis);
  const auto bound = [length](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
  };
  const int64_t first = bound(start.value_or(0));
  const int64_t last = bound(end.value_or(length));
  const int64_t count = last > first ? (last - first - 1) / step + 1 : 0;
  Tensor result = record_view(
      "slice", *this, array_of(*this).slice(axis, first, count, step),
      [=](const Tensor& grad, const Context&) { return Gradients{slice_backward(grad, axis, length, first, step)}; });
  return with_adding_rule(std::move(result), [=](const Array& sum, const Array& grad, const Context&) {
    add_into(sum.slice(axis, first, count, step), grad);
  });
}

Tensor Tensor::select(int64_t axis, int64_t index) const {
  if (is_tracing()) return traced("select", {*this}, {{"axis", axis}, {"index", index}});
  axis = checked_axis("select", axis, dim());
  const int64_t length = size(axis);
  require(index >= -length && index < length, "select: index ", index, " is out of range for axis ", axis, " of shape ",
          array_of(*this).shape);
  if (index < 0) index += length;
  Tensor result =
      record_view("select", *this, array_of(*this).select(axis, index), [=](const Tensor& grad, const Context&) {
        return Gradients{slice_backward(grad.unsqueeze(axis), axis, length, index, 1)};
      });
  return with_adding_rule(std::move(result), [=](const Array& sum, const Array& grad, const Context&) {
    add_into(sum.select(axis, index), grad);
  });
}

}  // namespace hem

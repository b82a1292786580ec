#include <algorithm>
#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

void index_add(const Array& sums, const Array& terms, int64_t axis, const Tensor& indices) {
  if (terms.numel() > 0) backend(sums).index_add(sums, terms, axis, index_array("index_select", indices));
}

// The adjoint of index_select: adds each slice of `x` to the place that its index names, on an axis of `size`.
Tensor index_select_backward(const Tensor& x, int64_t axis, int64_t size, const Tensor& indices) {
  Shape shape = x.shape();
  shape[axis] = size;
  const Array terms = to_dtype(array_of(x), compute_type(x.dtype()));
  const Array sums = terms.empty_like(shape, terms.layout());
  fill(sums, 0);
  index_add(sums, terms, axis, indices);
  return record_builtin("index_select_backward", wrap(to_dtype(sums, x.dtype())), {.inputs = {x}, .saved = {indices}},
                        [axis](const Tensor& grad, const Context& context) {
                          return Gradients{grad.index_select(axis, context.saved(0))};
                        });
}

// Narrow parts share the result's cache lines, so each would pass over all of its memory. The CPU therefore joins them
// a block at a time, which stays in the cache from one part to the next.
void write_parts(const Array& result, const std::vector<Tensor>& parts, int64_t axis) {
  constexpr int64_t narrow_bytes = 64;
  constexpr int64_t block_bytes = 1 << 20;
  const auto write = [&](const auto& block_of) {
    const Array block = block_of(result);
    int64_t start = 0;
    for (const Tensor& part : parts) {
      assign(block.slice(axis, start, part.size(axis)), block_of(array_of(part)));
      start += part.size(axis);
    }
  };
  const int64_t size = element_size(result.dtype);
  const int64_t mean_run = result.shape[axis] * result.strides[axis] * size / std::ssize(parts);
  const bool is_narrow = mean_run < narrow_bytes && result.numel() * size > 2 * block_bytes;
  const Shape layout = result.layout();
  const auto outer = std::ranges::find_if(layout, [&](int64_t other) { return result.shape[other] > 1; });
  if (!is_narrow || *outer == axis || !parts.front().device().is_cpu())
    return write([](const Array& whole) { return whole; });
  const int64_t step = ceil_div(block_bytes, result.strides[*outer] * size);
  for (int64_t first = 0; first < result.shape[*outer]; first += step)
    write([&](const Array& whole) { return whole.slice(*outer, first, std::min(step, result.shape[*outer] - first)); });
}

}  // namespace

Tensor detail::index_select(const char* op, const Tensor& x, int64_t axis, const Tensor& indices) {
  axis = checked_axis(op, axis, x.dim());
  require(indices.dim() <= 1, op, ": the indices must have one axis, got shape ", indices.shape());
  require_same_device(op, x, indices);
  const Array picks = index_array(op, indices);
  require(x.size(axis) > 0 || picks.numel() == 0, op, ": there is nothing to choose from on axis ", axis, " of shape ",
          x.shape());
  Shape shape = x.shape();
  shape[axis] = picks.numel();
  const ProfileScope scope(op, shape);
  const Array result = array_of(x).empty_like(shape, array_of(x).layout());
  if (result.numel() > 0) backend(result).index_select(result, array_of(x), axis, picks, op);
  Tensor recorded = record_builtin(
      op, wrap(result), {.inputs = {x}, .saved = {indices}}, [axis](const Tensor& grad, const Context& context) {
        return Gradients{index_select_backward(grad, axis, context.input_shape(0)[axis], context.saved(0))};
      });
  if (x.dtype() != compute_type(x.dtype())) return recorded;  // half types are added up in float
  return with_adding_rule(std::move(recorded), [axis](const Array& sum, const Array& grad, const Context& context) {
    index_add(sum, grad, axis, context.saved(0));
  });
}

Tensor Tensor::index_select(int64_t axis, const Tensor& indices) const {
  if (is_tracing()) return traced("index_select", {*this, indices}, {{"axis", axis}});
  return detail::index_select("index_select", *this, axis, indices);
}

Tensor Tensor::flip(const Ints& axes) const {
  if (is_tracing()) return traced("flip", {*this}, {{"axes", axes}});
  const Shape named = axes.values().empty() ? Shape() : axis_flags("flip", axes, dim());
  Array reversed = array_of(*this);
  for (int64_t axis = 0; axis < named.rank(); ++axis) {
    if (named[axis] != 0) reversed = reversed.slice(axis, size(axis) - 1, size(axis), -1);
  }
  return record_builtin("flip", wrap(copy_of(reversed, array_of(*this).layout())), {.inputs = {*this}},
                        [axes](const Tensor& grad, const Context&) { return Gradients{grad.flip(axes)}; });
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  if (is_tracing()) return traced("one_hot", {labels}, {{"num_classes", num_classes}});
  const Tensor flat = wrap(index_array("one_hot", labels)).flatten();
  require(num_classes > 0 || (num_classes == -1 && flat.numel() > 0),
          "one_hot: num_classes must be positive, or -1 with at least one label; got ", num_classes);
  if (num_classes == -1) num_classes = clamp(flat.max(), 0, max_extent).item<int64_t>() + 1;
  const Tensor classes = arange(num_classes, {.device = labels.device()});
  // Looking each label up gives the label itself, and refuses one that is out of range, on any device.
  const Tensor checked = index_select("one_hot", classes, 0, flat).reshape(labels.shape());
  return (checked.unsqueeze(-1) == classes).to(DType::Int64);
}

Tensor embedding(const TensorArg& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  if (is_tracing()) return traced("embedding", {indices, weight}, {{"padding_idx", padding_idx}});
  require(weight.dim() == 2, "embedding: the weight must be (num_embeddings, embedding_dim), got shape ",
          weight.shape());
  const int64_t count = weight.size(0);
  const int64_t padding = padding_idx.value_or(0);
  require(!padding_idx || (padding >= -count && padding < count), "embedding: padding_idx ", padding,
          " is not one of the ", count, " rows");
  const Tensor flat = indices.flatten();
  Tensor rows = index_select("embedding", weight, 0, flat);
  if (padding_idx && rows.requires_grad())
    rows = where(flat.to(DType::Int64).unsqueeze(1) == (padding + count) % count, rows.detach(), rows);
  Shape shape = indices.shape();
  shape.push_back(weight.size(1));
  return rows.reshape(shape);
}

Tensor cat(const std::vector<Tensor>& tensors, int64_t axis) {
  if (is_tracing()) return Tracer::current()->apply({"cat", {{"axis", axis}}}, tensors);
  require(!tensors.empty(), "cat: there are no tensors");
  const Tensor& first = tensors.front();
  axis = checked_axis("cat", axis, first.dim());
  Shape shape = first.shape();
  shape[axis] = 0;
  DType dtype = first.dtype();
  Shape layout = row_major(first.dim());
  for (const Tensor& part : tensors) {
    require_same_device("cat", first, part);
    Shape others = part.shape();
    if (others.rank() == shape.rank()) others[axis] = shape[axis];
    require(others == shape, "cat: shapes ", first.shape(), " and ", part.shape(), " may differ only on axis ", axis);
    shape[axis] += part.size(axis);
    shape.numel();  // throws before the sum can overflow
    dtype = promote_types(dtype, part.dtype());
    // Channels-last parts usually lie between convolutions, so their layout wins.
    if (!part.is_contiguous() && array_of(part).layout() == channels_last(first.dim()))
      layout = channels_last(first.dim());
  }

  const Array result = Array::empty(shape, dtype, first.device(), layout);
  std::vector<Tensor> parts = tensors;
  for (Tensor& part : parts) part = part.to(dtype);
  write_parts(result, parts, axis);
  return record("cat", wrap(result), {.inputs = parts, .differentiable = true, .keep_output = false},
                [axis, count = parts.size()](const Tensor& grad, const Context& context) {
                  Gradients grads;
                  int64_t end = 0;
                  for (std::size_t i = 0; i < count; ++i) {
                    const int64_t begin = end;
                    end += context.input_shape(i)[axis];
                    grads.push_back(grad.slice(axis, begin, end));
                  }
                  return grads;
                });
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t axis) {
  require(!tensors.empty(), "stack: there are no tensors");
  axis = checked_axis("stack", axis, tensors.front().dim() + 1);
  const Shape& shape = array_of(tensors.front()).shape;
  std::vector<Tensor> parts;
  for (const Tensor& part : tensors) {
    require(array_of(part).shape == shape, "stack: the shapes must be equal, got ", shape, " and ",
            array_of(part).shape);
    parts.push_back(part.unsqueeze(axis));
  }
  return cat(parts, axis);
}

}  // namespace hem

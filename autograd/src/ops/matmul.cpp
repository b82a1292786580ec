// Every matrix product is reshaped to one of (B, M, K) times (B, K, N). Its gradients are two more such products: the
// upstream gradient times the transpose of b, and the transpose of a times the upstream gradient.

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor batched_product(const Tensor& a, const Tensor& b);

// a times b, stored by columns if asked. A gradient is made in the layout of its operand: Linear multiplies by its
// transposed weight, so the weight's gradient then comes out row-major and needs no copy.
Tensor gradient_product(const Tensor& a, const Tensor& b, bool by_columns) {
  return by_columns ? batched_product(b.transpose(1, 2), a.transpose(1, 2)).transpose(1, 2) : batched_product(a, b);
}

bool is_stored_by_columns(const Tensor& matrices) {
  return array_of(matrices).strides[1] < array_of(matrices).strides[2];
}

// (B, M, K) times (B, K, N).
Tensor batched_product(const Tensor& a, const Tensor& b) {
  const ProfileScope scope("matmul", {a.size(0), a.size(1), a.size(2), b.size(2)});
  const Array result = array_of(a).empty_like({a.size(0), a.size(1), b.size(2)});
  if (a.numel() > 0 && b.numel() > 0) {
    backend(result).matmul(result, array_of(a), array_of(b));
  } else {
    fill(result, 0);
  }
  return record_builtin(
      "matmul", wrap(result), {.inputs = {a, b}, .saved = {saved_if_needed_by(b, a), saved_if_needed_by(a, b)}},
      [a_columns = is_stored_by_columns(a), b_columns = is_stored_by_columns(b)](const Tensor& grad,
                                                                                 const Context& context) {
        return Gradients{
            context.needs_grad(0) ? gradient_product(grad, context.saved(1).transpose(1, 2), a_columns) : Tensor(),
            context.needs_grad(1) ? gradient_product(context.saved(0).transpose(1, 2), grad, b_columns) : Tensor()};
      });
}

Shape without_last(Shape shape, int64_t count) {
  for (; count > 0; --count) shape.erase(shape.rank() - 1);
  return shape;
}

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (is_tracing()) return traced("matmul", {a, b});
  require_real("matmul", a, {b});
  require(a.dim() > 0 && b.dim() > 0, "matmul: both tensors need an axis, got shapes ", a.shape(), " and ", b.shape(),
          "; use * to scale");
  const int64_t depth = a.size(-1);
  require(depth == b.size(b.dim() == 1 ? 0 : -2), "matmul: shapes ", a.shape(), " and ", b.shape(),
          " do not multiply; the columns of the first must match the rows of the second");
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (b.dim() == 2) {
    // All of a's other axes are the rows of one product.
    Shape shape = without_last(a.shape(), 1);
    const Tensor product = batched_product(a.reshape({1, shape.numel(), depth}), b.unsqueeze(0));
    shape.push_back(b.size(1));
    return product.reshape(shape);
  }
  if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  const Shape batch = broadcast_shapes("matmul", without_last(a.shape(), 2), without_last(b.shape(), 2));
  const auto matrices = [&](const Tensor& x) {
    return x.expand(with_matrix(batch, -1, -1)).reshape({batch.numel(), x.size(-2), x.size(-1)});
  };
  return batched_product(matrices(a), matrices(b)).reshape(with_matrix(batch, a.size(-2), b.size(-1)));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (is_tracing()) return traced("linear", {x, weight, bias});
  require_real("linear", x, {weight, bias});
  require(weight.dim() == 2, "linear: the weight must be (out_features, in_features), got shape ", weight.shape());
  require(x.dim() > 0 && x.size(-1) == weight.size(1), "linear: a weight of shape ", weight.shape(), " needs ",
          weight.size(1), " features on the last axis, but the input has shape ", x.shape());
  if (!bias.defined()) return matmul(x, weight.transpose(0, 1));
  require(bias.shape() == Shape{weight.size(0)}, "linear: a weight of shape ", weight.shape(), " needs a bias of ",
          weight.size(0), " values, got shape ", bias.shape());
  return matmul(x, weight.transpose(0, 1)) + bias;
}

}  // namespace hem

// Layer norm sees its input as a matrix, and normalises each row while that is in the cache.

#include <hem/ops/normalization.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

// `in` is the input, the weight and the bias.
Tensor with_affine(const Tensor& normalized, const std::vector<Tensor>& in) {
  const Tensor scaled = in[1].defined() ? normalized * in[1] : normalized;
  return in[2].defined() ? scaled + in[2] : scaled;
}

// The norm in recorded ops, for second derivatives.
Tensor layer_norm_formula(const std::vector<Tensor>& in, const Shape& matrix, double eps) {
  const Tensor x = in[0].reshape(matrix);
  const Tensor y = (x - x.mean(1, true)) / sqrt(x.var(1, {.correction = 0, .keepdim = true}) + eps);
  return with_affine(y.reshape(in[0].shape()), in);
}

Array as_matrix(const Tensor& x, const Shape& matrix) { return contiguous(array_of(x)).reshaped(matrix); }

// `statistics` is (2, rows).
LayerNorm layer_norm_of(const Array& statistics, const Tensor& weight, const Tensor& bias, double eps) {
  return {.mean = statistics.select(0, 0),
          .inverse_std = statistics.select(0, 1),
          .weight = contiguous(array_or_none(weight)),
          .bias = contiguous(array_or_none(bias)),
          .eps = eps};
}

Gradients backward(const Shape& matrix, double eps, const Tensor& grad, const Context& context) {
  if (is_grad_enabled()) {
    const auto formula = [&](const std::vector<Tensor>& in) { return layer_norm_formula(in, matrix, eps); };
    return differentiate_formula(formula, 3, grad, context);
  }
  const Array x = as_matrix(context.saved(0), matrix);
  const Array input_grad = context.needs_grad(0) ? x.empty_like() : Array{};
  const Array parameter_grads = context.needs_grad(1) || context.needs_grad(2) ? x.empty_like({2, matrix[1]}) : Array{};
  backend(x).layer_norm_backward(input_grad, parameter_grads, as_matrix(grad, matrix), x,
                                 layer_norm_of(array_of(context.saved(3)), context.saved(1), /*bias=*/{}, eps));
  Gradients grads(3);
  for (int input = 0; input < 3; ++input) {
    if (!context.needs_grad(input)) continue;
    grads[input] =
        wrap((input == 0 ? input_grad : parameter_grads.select(0, input - 1)).reshaped(context.input_shape(input)));
  }
  return grads;
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const AffineNormOptions& options) {
  if (is_tracing())
    return traced("layer_norm", {x, options.weight, options.bias}, {{"shape", normalized_shape}, {"eps", options.eps}});
  require_real("layer_norm", x, {options.weight, options.bias});
  const Shape& shape = array_of(x).shape;
  const int64_t rank = normalized_shape.rank();
  require(
      rank > 0 && rank <= x.dim() && std::equal(normalized_shape.begin(), normalized_shape.end(), shape.end() - rank),
      "layer_norm: the input of shape ", shape, " does not end in ", normalized_shape);
  require(options.eps >= 0, "layer_norm: eps must not be negative, got ", options.eps);
  for (const Tensor& tensor : {options.weight, options.bias}) {
    if (tensor.defined())
      require(tensor.shape() == normalized_shape, "layer_norm: the parameters must have shape ", normalized_shape,
              ", got ", tensor.shape());
  }
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  if (x.numel() == 0) return with_affine(x.clone(), {x, weight, bias});

  const ProfileScope scope("layer_norm", shape);
  const Shape matrix{x.numel() / normalized_shape.numel(), normalized_shape.numel()};
  const Array input = as_matrix(x, matrix);
  const Array result = input.empty_like();
  const Array statistics = input.empty_like({2, matrix[0]});
  backend(input).layer_norm(result, input, layer_norm_of(statistics, weight, bias, options.eps));
  return record_builtin("layer_norm", wrap(result.reshaped(shape)),
                        {.inputs = {x, weight, bias}, .saved = {x, weight, bias, wrap(statistics)}},
                        [matrix, eps = options.eps](const Tensor& grad, const Context& context) {
                          return backward(matrix, eps, grad, context);
                        });
}

}  // namespace hem

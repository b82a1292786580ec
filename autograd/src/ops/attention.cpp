#include <algorithm>
#include <cmath>
#include <hem/ops/activation.hpp>
#include <hem/ops/attention.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

Tensor scaled_dot_product_attention(const TensorArg& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  constexpr std::string_view op = "scaled_dot_product_attention";
  const auto length = [](const Tensor& x) { return array_of(x).shape[x.dim() - 2]; };
  require_real(op, query, {key, value});
  require(std::min({query.dim(), key.dim(), value.dim()}) >= 2 && query.size(-1) == key.size(-1) &&
              length(key) == length(value),
          op, ": needs shapes (..., L, E), (..., S, E) and (..., S, V), got ", array_of(query).shape, ", ",
          array_of(key).shape, " and ", array_of(value).shape);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  Tensor scores = matmul(query * scale, key.transpose(-2, -1));

  Tensor mask = options.attn_mask;
  Tensor is_blind;  // where a query may see no key; its scores are left alone, since their softmax would be NaN
  if (mask.defined()) {
    require(!options.is_causal, op, ": give either attn_mask or is_causal");
    require(mask.dtype() == DType::Bool || is_floating_point(mask.dtype()), op,
            ": attn_mask must be bool or floating-point, got ", mask.dtype());
    require_same_device(op, query, mask);
    require(broadcast_shapes(op, array_of(scores).shape, array_of(mask).shape) == array_of(scores).shape, op,
            ": attn_mask of shape ", array_of(mask).shape, " does not broadcast to the scores' ",
            array_of(scores).shape);
    mask = (mask.dtype() == DType::Bool ? where(mask, 0, -INFINITY) : mask).to(query.dtype());
    is_blind = (mask == -INFINITY).all(-1, /*keepdim=*/true);
    scores = scores + where(is_blind, 0, mask);
  } else if (options.is_causal) {
    const auto places = [&](const Tensor& x) { return arange(x.size(-2), {.device = x.device()}); };
    scores = scores + where(places(key) <= places(query).unsqueeze(1), 0, -INFINITY);
  }
  const Tensor result = matmul(dropout(softmax(scores, -1), options.dropout_p), value);
  return is_blind.defined() ? where(is_blind, 0, result) : result;
}

}  // namespace hem

#pragma once

#include <hem/tensor.hpp>
#include <optional>

namespace hem {

/// For `scaled_dot_product_attention`. A query that may see no key gives zeros.
struct AttentionOptions {
  Tensor attn_mask =
      {};  ///< broadcasts to (..., L, S): true where a query may see a key, or numbers to add to the scores
  double dropout_p = 0;                        ///< always applied, so pass 0 outside training
  bool is_causal = false;                      ///< query i sees the keys up to i; it rules out a mask
  std::optional<double> scale = std::nullopt;  ///< by default 1 / sqrt(E)
};

/// `softmax(query key^T * scale + mask) value`, for (..., L, E), (..., S, E) and (..., S, V). It holds all (..., L, S)
/// weights in memory.
Tensor scaled_dot_product_attention(const TensorArg& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace hem

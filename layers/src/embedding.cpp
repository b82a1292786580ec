#include <hem/nn/embedding.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/shaping.hpp>

#include "framework/src/check.hpp"

namespace hem::nn {

using detail::require, detail::text;

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : options_(options) {
  require(num_embeddings > 0 && embedding_dim > 0, "Embedding: the sizes must be positive, got ", num_embeddings,
          " and ", embedding_dim);
  const int64_t padding = options.padding_idx.value_or(0);
  require(padding >= -num_embeddings && padding < num_embeddings, "Embedding: padding_idx ", padding,
          " is not one of the ", num_embeddings, " rows");
  const Tensor table = randn({num_embeddings, embedding_dim});
  if (options.padding_idx) {
    table.select(0, padding).zero_();
    options_.padding_idx = padding < 0 ? padding + num_embeddings : padding;
  }
  weight_ = &register_parameter("weight", table);
}

Tensor Embedding::forward(const Tensor& indices) { return embedding(indices, weight(), options_.padding_idx); }

std::string Embedding::extra_repr() const {
  return text(weight().size(0), ", ", weight().size(1),
              options_.padding_idx ? text(", padding_idx=", *options_.padding_idx) : "");
}

}  // namespace hem::nn

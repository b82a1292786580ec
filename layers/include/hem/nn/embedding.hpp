#pragma once

#include <hem/nn/module.hpp>
#include <optional>

namespace hem::nn {

/// The row `padding_idx` starts as zeros, and gets no gradient. A negative one counts from the end.
struct EmbeddingOptions {
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// A trained table: each integer of the input picks a row, on a new last axis.
class Embedding : public Layer {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {});
  Tensor forward(const Tensor& indices) override;
  std::string extra_repr() const override;
  /// (num_embeddings, embedding_dim), drawn from the standard normal.
  Tensor& weight() const { return registered_tensor(weight_); }
  /// With a `padding_idx` that counts from the front.
  const EmbeddingOptions& options() const { return options_; }

 private:
  Tensor* weight_;
  EmbeddingOptions options_;
};

}  // namespace hem::nn

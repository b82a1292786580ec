#pragma once

#include <hem/tensor.hpp>

namespace hem {

enum class Reduction : std::uint8_t { None, Mean, Sum };

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

struct SmoothL1Options {
  Reduction reduction = Reduction::Mean;
  double beta = 1;
};

struct NllOptions {
  Tensor weight = {};  ///< one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

struct CrossEntropyOptions {
  Tensor weight = {};  ///< one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
  double label_smoothing = 0;
};

struct BceOptions {
  Tensor weight = {};  ///< broadcasts to the input, like `pos_weight`
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight = {};
};

// The input and the target of these four must have one shape: a broadcast there is nearly always a mistake.

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const BceOptions& options = {});

/// For logits of (C), (N, C) or (N, C, ...), and integer labels of the same shape without C.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options = {});
/// The same, from log-probabilities.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllOptions& options = {});

}  // namespace hem

#pragma once

#include <hem/tensor.hpp>

namespace hem {

/// None keeps a loss for each element or label; the others give a tensor of rank 0. BatchMean divides the sum by the
/// size of the first axis, as a KL divergence needs.
enum class Reduction : std::uint8_t { None, Mean, Sum, BatchMean };

/// For `mse_loss` and `l1_loss`.
struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

/// The loss is quadratic for errors below `beta`, and linear above; 0 makes it `l1_loss`.
struct SmoothL1Options {
  Reduction reduction = Reduction::Mean;
  double beta = 1;
};

/// Labels equal to `ignore_index` do not count. Mean divides by the other labels' total weight.
struct NllOptions {
  Tensor weight = {};  ///< one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

/// As NllOptions, with smoothing.
struct CrossEntropyOptions {
  Tensor weight = {};  ///< one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
  double label_smoothing = 0;  ///< from 0 to 1: the share of the target that is spread over all classes
};

/// For `binary_cross_entropy_with_logits`.
struct BceOptions {
  Tensor weight = {};  ///< broadcasts to the input, like `pos_weight`
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight = {};  ///< multiplies the term of the positive targets
};

/// For `binary_cross_entropy`.
struct BceLossOptions {
  Tensor weight = {};  ///< broadcasts to the input
  Reduction reduction = Reduction::Mean;
};

/// As in PyTorch, the default is the mean over all elements. The divergence of each sample needs BatchMean.
struct KlDivOptions {
  Reduction reduction = Reduction::Mean;
  bool log_target = false;  ///< the target is log-probabilities too
};

// The input and the target of these six must have one shape: a broadcast there is nearly always a mistake.

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const BceOptions& options = {});
/// For probabilities. Refuses values outside 0 to 1, and takes no logarithm to be below -100.
Tensor binary_cross_entropy(const TensorArg& input, const Tensor& target, const BceLossOptions& options = {});
/// For an input of log-probabilities, and a target of probabilities.
Tensor kl_div(const TensorArg& input, const Tensor& target, const KlDivOptions& options = {});

/// For logits of (C), (N, C) or (N, C, ...), and integer labels of the same shape without C. Floating-point labels of
/// the logits' own shape are the probability of each class; Mean then divides by the number of samples.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options = {});
/// The same for integer labels, from log-probabilities.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllOptions& options = {});

}  // namespace hem

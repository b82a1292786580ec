#pragma once

#include <hem/nn/module.hpp>

namespace hem::nn {

/// `affine` gives a weight and a bias for each channel. `momentum` is the share of each new batch in the running
/// statistics; without those, eval mode uses the statistics of the input too.
struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
  bool bias = true;  ///< only if affine
};

/// As BatchNormOptions, but with no parameters or running statistics by default.
struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
  bool bias = true;  ///< only if affine
};

/// `affine` gives a weight and a bias for each channel, not for each group.
struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  bool bias = true;  ///< only if affine
};

/// `elementwise_affine` gives a weight of the normalised shape, and a bias too if `bias`.
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// The base of all norms. The weight starts at 1 and the bias at 0; they are undefined where switched off.
class Norm : public Layer {
 public:
  /// The scale and the shift that follow the normalisation.
  Tensor& weight() const { return registered_tensor(weight_); }
  Tensor& bias() const { return registered_tensor(bias_); }
  /// Added to the variance before its root is taken.
  double eps() const { return eps_; }

 protected:
  /// Registers `weight` and `bias`, both of that shape.
  Norm(const Shape& shape, bool has_weight, bool has_bias, double eps);

 private:
  Tensor* weight_;
  Tensor* bias_;
  double eps_;
};

/// The base of BatchNorm and InstanceNorm. The running statistics are undefined unless they are tracked.
class ChannelNorm : public Norm {
 public:
  Tensor forward(const Tensor& x) final { return normalize(x, /*activation=*/nullptr); }
  std::string extra_repr() const override;
  /// One value for each channel, starting at 0 and at 1.
  Tensor& running_mean() const { return registered_tensor(running_mean_); }
  Tensor& running_var() const { return registered_tensor(running_var_); }
  int64_t num_features() const { return num_features_; }
  double momentum() const { return momentum_; }

 protected:
  /// `dims` counts the spatial axes. The options' type chooses between the two norms.
  ChannelNorm(int64_t dims, int64_t num_features, const BatchNormOptions& options);
  ChannelNorm(int64_t dims, int64_t num_features, const InstanceNormOptions& options);

 private:
  friend struct detail::Merges;
  Tensor normalize(const Tensor& x, const detail::Activation* activation,
                   const detail::ChannelMoments* moments = nullptr);

  int64_t dims_;
  int64_t num_features_;
  double momentum_;
  bool per_instance_ = false;
  Tensor* running_mean_;
  Tensor* running_var_;
  Tensor* num_batches_tracked_;
};

/// Normalises each channel of (N, C) or (N, C, L) over the batch.
class BatchNorm1d : public ChannelNorm {
 public:
  explicit BatchNorm1d(int64_t num_features, const BatchNormOptions& options = {})
      : ChannelNorm(1, num_features, options) {}
};

/// Normalises each channel of (N, C, H, W) over the batch.
class BatchNorm2d : public ChannelNorm {
 public:
  explicit BatchNorm2d(int64_t num_features, const BatchNormOptions& options = {})
      : ChannelNorm(2, num_features, options) {}
};

/// Normalises each channel of (N, C, D, H, W) over the batch.
class BatchNorm3d : public ChannelNorm {
 public:
  explicit BatchNorm3d(int64_t num_features, const BatchNormOptions& options = {})
      : ChannelNorm(3, num_features, options) {}
};

/// Normalises each channel of each sample of (N, C, L) or (C, L).
class InstanceNorm1d : public ChannelNorm {
 public:
  explicit InstanceNorm1d(int64_t num_features, const InstanceNormOptions& options = {})
      : ChannelNorm(1, num_features, options) {}
};

/// Normalises each channel of each sample of (N, C, H, W) or (C, H, W).
class InstanceNorm2d : public ChannelNorm {
 public:
  explicit InstanceNorm2d(int64_t num_features, const InstanceNormOptions& options = {})
      : ChannelNorm(2, num_features, options) {}
};

/// Normalises each channel of each sample of (N, C, D, H, W) or (C, D, H, W).
class InstanceNorm3d : public ChannelNorm {
 public:
  explicit InstanceNorm3d(int64_t num_features, const InstanceNormOptions& options = {})
      : ChannelNorm(3, num_features, options) {}
};

/// Normalises each group of channels of each sample of (N, C, ...).
class GroupNorm : public Norm {
 public:
  explicit GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  int64_t num_groups() const { return num_groups_; }
  int64_t num_channels() const { return num_channels_; }

 private:
  friend struct detail::Merges;
  Tensor normalize(const Tensor& x, const detail::Activation* activation);

  int64_t num_groups_;
  int64_t num_channels_;
};

/// Normalises over the last axes, which have the given sizes.
class LayerNorm : public Norm {
 public:
  explicit LayerNorm(const Ints& normalized_shape, const LayerNormOptions& options = {});
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  std::vector<int64_t> normalized_shape() const { return {normalized_shape_.begin(), normalized_shape_.end()}; }

 private:
  Shape normalized_shape_;
};

}  // namespace hem::nn

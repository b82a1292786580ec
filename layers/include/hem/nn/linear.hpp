#pragma once

#include <hem/nn/module.hpp>

namespace hem::detail {
struct Reparametrization;
}

namespace hem::nn {

/// As the arguments of `torch.nn.utils.spectral_norm`.
struct SpectralNormOptions {
  int64_t n_power_iterations = 1;
  double eps = 1e-12;
  std::optional<int64_t> dim = std::nullopt;  ///< the axis of the outputs: 0, or 1 for a transposed convolution
};

/// The base of Linear and the convolutions: a weight and perhaps a bias, initialised as in PyTorch.
class WeightedLayer : public Layer {
 public:
  /// Assign another layer's weight to this to tie the two. Throws under weight_norm and spectral_norm.
  Tensor& weight() const;
  /// Undefined if the layer has none.
  Tensor& bias() const { return registered_tensor(bias_); }
  /// The length and the direction of the weight. Both throw unless under weight_norm.
  Tensor& weight_g() const;
  Tensor& weight_v() const;
  /// The weight before its division by the norm. Throws unless under spectral_norm.
  Tensor& weight_orig() const;
  /// The weight that `forward` uses. Under spectral_norm in training, each call runs the power iteration.
  Tensor effective_weight() const;

  /// What `weight_norm` and `spectral_norm` do, for a layer that is already in a model. Do it before making the
  /// optimizer.
  void add_weight_norm(int64_t dim = 0);
  void add_spectral_norm(const SpectralNormOptions& options = {});

 protected:
  /// Registers `weight` and `bias`, drawn from the default generator.
  WeightedLayer(const Shape& weight_shape, int64_t bias_size, bool has_bias);
  Shape stored_weight_shape() const;

 private:
  void require_plain_weight(const char* wrapper) const;

  Tensor* weight_;
  Tensor* bias_;
  std::shared_ptr<const detail::Reparametrization> reparametrization_;  // empty for a plain weight
};

/// Trains the weight as a direction `weight_v` and a length `weight_g`, one for each index of axis `dim`.
/// As in PyTorch, -1 does not name the last axis: it gives one length for the whole weight.
template <std::derived_from<WeightedLayer> Weighted>
Weighted weight_norm(Weighted layer, int64_t dim = 0) {
  layer.add_weight_norm(dim);
  return layer;
}

/// Divides the weight by its largest singular value, which a power iteration follows in training. The keys are
/// `weight_orig`, `weight_u` and `weight_v`.
template <std::derived_from<WeightedLayer> Weighted>
Weighted spectral_norm(Weighted layer, const SpectralNormOptions& options = {}) {
  layer.add_spectral_norm(options);
  return layer;
}

/// Without a bias, `bias()` is undefined and the state dict has no such key.
struct LinearOptions {
  bool bias = true;
};

/// An affine map of the last axis. The weight is (out_features, in_features).
class Linear : public WeightedLayer {
 public:
  explicit Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  int64_t in_features() const { return stored_weight_shape()[1]; }
  int64_t out_features() const { return stored_weight_shape()[0]; }
  LinearOptions options() const { return {.bias = bias().defined()}; }
};

}  // namespace hem::nn

#pragma once

#include <hem/nn/module.hpp>
#include <hem/ops/activation.hpp>

namespace hem::detail {

/// A built-in layer with no state: a function and the arguments to print.
class FunctionLayer : public nn::Layer {
 public:
  Tensor forward(const Tensor& x) final;
  std::string extra_repr() const override { return description_; }

 protected:
  explicit FunctionLayer(std::function<Tensor(const Tensor&)> function, std::string description = {});
  /// For a function that is `activation`, which a Sequential can merge into the layer before.
  FunctionLayer(std::function<Tensor(const Tensor&)> function, const Activation& activation,
                std::string description = {});

 private:
  friend struct Merges;

  std::function<Tensor(const Tensor&)> function_;
  std::string description_;
  std::shared_ptr<const Activation> activation_;
};

}  // namespace hem::detail

namespace hem::nn {

/// max(x, 0).
class ReLU : public detail::FunctionLayer {
 public:
  ReLU();
};

/// min(max(x, 0), 6).
class ReLU6 : public detail::FunctionLayer {
 public:
  ReLU6();
};

/// x where it is positive, and negative_slope * x elsewhere.
class LeakyReLU : public detail::FunctionLayer {
 public:
  explicit LeakyReLU(double negative_slope = 0.01);
  double negative_slope() const { return negative_slope_; }

 private:
  double negative_slope_;
};

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
class ELU : public detail::FunctionLayer {
 public:
  explicit ELU(double alpha = 1);
  double alpha() const { return alpha_; }

 private:
  double alpha_;
};

/// x times the standard normal distribution function of x.
class GELU : public detail::FunctionLayer {
 public:
  explicit GELU(GeluApproximation approximate = GeluApproximation::None);
  GeluApproximation approximate() const { return approximate_; }

 private:
  GeluApproximation approximate_;
};

/// x * sigmoid(x).
class SiLU : public detail::FunctionLayer {
 public:
  SiLU();
};

/// x * relu6(x + 3) / 6.
class Hardswish : public detail::FunctionLayer {
 public:
  Hardswish();
};

/// relu6(x + 3) / 6.
class Hardsigmoid : public detail::FunctionLayer {
 public:
  Hardsigmoid();
};

/// x * tanh(softplus(x)).
class Mish : public detail::FunctionLayer {
 public:
  Mish();
};

/// log(1 + exp(beta * x)) / beta, or x itself where beta * x is above the threshold.
class Softplus : public detail::FunctionLayer {
 public:
  explicit Softplus(double beta = 1, double threshold = 20);
  /// As given.
  double beta() const { return beta_; }
  double threshold() const { return threshold_; }

 private:
  double beta_;
  double threshold_;
};

/// LeakyReLU with a trained slope, or one for each channel.
class PReLU : public Layer {
 public:
  explicit PReLU(int64_t num_parameters = 1, double init = 0.25);
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  /// The slopes.
  Tensor& weight() const { return registered_tensor(weight_); }

 private:
  Tensor* weight_;
};

/// The hyperbolic tangent.
class Tanh : public detail::FunctionLayer {
 public:
  Tanh();
};

/// 1 / (1 + exp(-x)).
class Sigmoid : public detail::FunctionLayer {
 public:
  Sigmoid();
};

/// exp(x), scaled to sum to 1 along an axis.
class Softmax : public detail::FunctionLayer {
 public:
  explicit Softmax(int64_t dim);
  int64_t dim() const { return dim_; }

 private:
  int64_t dim_;
};

/// The logarithm of Softmax.
class LogSoftmax : public detail::FunctionLayer {
 public:
  explicit LogSoftmax(int64_t dim);
  int64_t dim() const { return dim_; }

 private:
  int64_t dim_;
};

/// In training, zeroes each element with probability `p` and scales the others by `1 / (1 - p)`.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5);
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  /// The probability of a zero.
  double p() const { return p_; }

 private:
  double p_;
};

/// Dropout of whole channels of (N, C, L) or (C, L).
class Dropout1d : public Dropout {
 public:
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) override;
};

/// Dropout of whole channels of (N, C, H, W) or (N, C, L).
class Dropout2d : public Dropout {
 public:
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) override;
};

/// Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W).
class Dropout3d : public Dropout {
 public:
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) override;
};

/// Dropout of whole samples, as in torchvision: it goes on a residual branch.
class StochasticDepth : public Dropout {
 public:
  explicit StochasticDepth(double p, StochasticDepthMode mode = StochasticDepthMode::Row);
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override;
  /// As given.
  StochasticDepthMode mode() const { return depth_mode_; }

 private:
  StochasticDepthMode depth_mode_;
};

}  // namespace hem::nn

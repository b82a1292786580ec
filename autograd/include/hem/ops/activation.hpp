#pragma once

#include <hem/tensor.hpp>

namespace hem {

/// None is the exact form, with erf; Tanh is PyTorch's `approximate="tanh"`.
enum class GeluApproximation : std::uint8_t { None, Tanh };

/// Whether stochastic depth draws for each sample, or once for the whole batch.
enum class StochasticDepthMode : std::uint8_t { Row, Batch };

// Each is PyTorch's function of the same name. Integers suit relu, relu6, tanh and sigmoid.

Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor gelu(const Tensor& x, GeluApproximation approximate = GeluApproximation::None);
Tensor silu(const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor hardsigmoid(const TensorArg& x);
Tensor mish(const TensorArg& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor logsigmoid(const Tensor& x);
Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);
/// `leaky_relu` with one slope, or one for each index of axis 1.
Tensor prelu(const TensorArg& x, const Tensor& weight);
/// `log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above the threshold.
Tensor softplus(const TensorArg& x, double beta = 1, double threshold = 20);

/// In training, zeroes each element with probability `p` and scales the others by `1 / (1 - p)`.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
/// The same for whole channels of (N, C, H, W) or, as in PyTorch, of (N, C, L).
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
/// For whole channels of (N, C, L) or (C, L), and of (N, C, D, H, W) or (C, D, H, W).
Tensor dropout1d(const TensorArg& x, double p = 0.5, bool training = true);
Tensor dropout3d(const TensorArg& x, double p = 0.5, bool training = true);
/// For whole samples, as in torchvision: it goes on a residual branch.
Tensor stochastic_depth(const TensorArg& x, double p, StochasticDepthMode mode = StochasticDepthMode::Row,
                        bool training = true);

}  // namespace hem

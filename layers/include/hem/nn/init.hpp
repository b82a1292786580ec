#pragma once

#include <hem/tensor.hpp>

/// PyTorch's initialisers. Each writes in place, also to a parameter, and returns the tensor.
namespace hem::nn::init {

enum class Nonlinearity : std::uint8_t { Linear, Sigmoid, Tanh, ReLU, LeakyReLU };
enum class FanMode : std::uint8_t { FanIn, FanOut };

struct KaimingOptions {
  double a = 0;  ///< LeakyReLU's negative slope
  FanMode mode = FanMode::FanIn;
  Nonlinearity nonlinearity = Nonlinearity::LeakyReLU;
};

/// The factor on the weights' spread that makes up for a nonlinearity.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

Tensor constant_(const Tensor& tensor, Scalar value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
/// A normal distribution, cut to [low, high].
Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double low = -2, double high = 2);

// These take a weight of (out, in, kernel...).

Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});
/// Orthonormal rows, or columns if those are fewer, times `gain`.
Tensor orthogonal_(const Tensor& tensor, double gain = 1);

}  // namespace hem::nn::init

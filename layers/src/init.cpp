#include <algorithm>
#include <cmath>
#include <hem/nn/init.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/tape.hpp>
#include <limits>
#include <numbers>

#include "framework/src/check.hpp"
#include "framework/src/threads.hpp"

namespace hem::nn::init {
namespace {

constexpr TensorOptions precise{.dtype = DType::Float64};

double fan(const Tensor& weight, FanMode mode) {
  detail::require(weight.dim() >= 2 && weight.numel() > 0, "init: needs a weight of (out, in, ...), got shape ",
                  weight.shape());
  const auto elements_per = [&](int64_t axis) {
    const int64_t count = weight.numel() / weight.size(axis);
    return static_cast<double>(count);
  };
  switch (mode) {
    case FanMode::FanIn:
      return elements_per(0);
    case FanMode::FanOut:
      return elements_per(1);
  }
  detail::unhandled("FanMode", mode);
}

double xavier_std(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(weight, FanMode::FanIn) + fan(weight, FanMode::FanOut)));
}

double kaiming_std(const Tensor& weight, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(weight, options.mode));
}

Tensor uniform_with_std(const Tensor& tensor, double std) {
  return uniform_(tensor, -std::numbers::sqrt3 * std, std::numbers::sqrt3 * std);
}

// The standard normal's mass above z. For a large z this stays accurate, where the mass below z would round to 1.
double upper_tail(double z) { return std::erfc(z / std::numbers::sqrt2) / 2; }

// The z with that much mass above it. The first guess, from Abramowitz and Stegun's 26.2.23, is good to three places,
// and each of Halley's steps triples those.
double invert_tail(double mass) {
  if (mass > 0.5) return -invert_tail(1 - mass);
  mass = std::max(mass, std::numeric_limits<double>::min());
  const double t = std::sqrt(-2 * std::log(mass));
  double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
  for (int step = 0; step < 2; ++step) {
    const double density = std::exp(-z * z / 2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    const double newton = (upper_tail(z) - mass) / density;
    z += newton / (1 - z * newton / 2);
  }
  return z;
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::Linear:
    case Nonlinearity::Sigmoid:
      return 1;
    case Nonlinearity::Tanh:
      return 5.0 / 3;
    case Nonlinearity::ReLU:
      return std::numbers::sqrt2;
    case Nonlinearity::LeakyReLU:
      return std::sqrt(2 / (1 + negative_slope * negative_slope));
  }
  detail::unhandled("Nonlinearity", nonlinearity);
}

Tensor constant_(const Tensor& tensor, Scalar value) {
  const NoGrad no_grad;
  return tensor.fill_(value);
}

Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }

Tensor uniform_(const Tensor& tensor, double low, double high) {
  const NoGrad no_grad;
  return tensor.uniform_(low, high);
}

Tensor normal_(const Tensor& tensor, double mean, double std) {
  const NoGrad no_grad;
  return tensor.normal_(mean, std);
}

Tensor trunc_normal_(const Tensor& tensor, double mean, double std, double low, double high) {
  detail::require(std > 0 && low < high, "trunc_normal_: needs std > 0 and low < high, got ", std, ", ", low, " and ",
                  high);
  const NoGrad no_grad;
  // A normal draw that falls outside the interval is replaced by inverting a uniform share of the interval's mass.
  // `upper_tail` is accurate above the mean, so a negative `scale` mirrors an interval that lies mostly below.
  const double scale = low + high < 2 * mean ? -std : std;
  const double one_tail = upper_tail((low - mean) / scale), other_tail = upper_tail((high - mean) / scale);
  const Tensor drawn = randn(tensor.shape(), precise);
  const Tensor shares = rand(tensor.shape(), precise);
  double* const values = drawn.mutable_data<double>();
  const double* const share = shares.data<double>();
  detail::parallel_for(drawn.numel(), 4, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      values[i] = mean + scale * values[i];
      if (values[i] >= low && values[i] <= high) continue;
      values[i] = std::clamp(mean + scale * invert_tail(std::lerp(one_tail, other_tail, share[i])), low, high);
    }
  });
  return tensor.copy_(drawn);
}

Tensor xavier_uniform_(const Tensor& tensor, double gain) { return uniform_with_std(tensor, xavier_std(tensor, gain)); }
Tensor xavier_normal_(const Tensor& tensor, double gain) { return normal_(tensor, 0, xavier_std(tensor, gain)); }
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_std(tensor, kaiming_std(tensor, options));
}
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal_(tensor, 0, kaiming_std(tensor, options));
}

Tensor orthogonal_(const Tensor& tensor, double gain) {
  const NoGrad no_grad;
  const auto columns = static_cast<int64_t>(fan(tensor, FanMode::FanIn));
  const int64_t rows = tensor.size(0);
  // Gram-Schmidt on Gaussian vectors, done twice for each to remove what rounding leaves.
  const Tensor basis = randn({std::min(rows, columns), std::max(rows, columns)}, precise);
  for (int64_t index = 0; index < basis.size(0); ++index) {
    const Tensor vector = basis.select(0, index);
    const Tensor earlier = basis.slice(0, 0, index);
    for (int pass = 0; pass < 2; ++pass) vector -= matmul(matmul(earlier, vector), earlier);
    vector /= sqrt(pow(vector, 2).sum());
  }
  return tensor.copy_(((rows <= columns ? basis : basis.transpose(0, 1)) * gain).reshape(tensor.shape()));
}

}  // namespace hem::nn::init

#include <algorithm>
#include <hem/data/transforms.hpp>
#include <hem/ops/math.hpp>
#include <hem/ops/shaping.hpp>

#include "data/src/transforms/draws.hpp"

namespace hem::data {

using detail::require;

namespace {

double draw_log_uniform(Generator& generator) { return std::log1p(-detail::draw_uniform(generator)); }

// Marsaglia and Tsang's method for a shape of alpha + 1, times a uniform's alpha-th root. It gives the logarithm,
// because a small alpha's draws underflow.
double draw_log_gamma(double alpha, Generator& generator) {
  const double mode = alpha + 2.0 / 3;
  while (true) {
    const auto normal = randn({}, {.dtype = DType::Float64}, generator).item<double>();
    const double cube = std::pow(1 + normal / (3 * std::sqrt(mode)), 3);
    if (cube > 0 && draw_log_uniform(generator) < normal * normal / 2 + mode * (1 - cube + std::log(cube)))
      return std::log(mode * cube) + draw_log_uniform(generator) / alpha;
  }
}

double draw_beta(double alpha, Generator& generator) {
  const double first = draw_log_gamma(alpha, generator);
  return 1 / (1 + std::exp(draw_log_gamma(alpha, generator) - first));
}

void check_options(const char* op, const MixOptions& options) {
  require(options.alpha >= 1e-12 && options.alpha <= 1e12, op, ": alpha must be positive, from 1e-12 to 1e12, got ",
          options.alpha);
  require(options.num_classes.value_or(1) > 0, op, ": num_classes must be positive");
}

Tensor probabilities(const char* op, const Batch& batch, const MixOptions& options) {
  const Tensor& targets = batch.targets;
  const bool are_labels = targets.dim() == 1 && !is_floating_point(targets.dtype());
  require((are_labels || targets.dim() == 2) && batch.inputs.dim() > 0 && targets.size(0) == batch.inputs.size(0), op,
          ": needs integer labels of (N) or probabilities of (N, classes) for the inputs of ", batch.inputs.shape(),
          ", got ", targets.dtype(), " ", targets.shape());
  if (are_labels) {
    if (!options.num_classes) detail::fail(op, ": labels need the num_classes option");
    return one_hot(targets.to(DType::Int64), *options.num_classes).to(DType::Float32);
  }
  const int64_t classes = options.num_classes.value_or(targets.size(1));
  require(classes == targets.size(1), op, ": num_classes is ", classes, ", and the targets are ", targets.shape());
  return is_floating_point(targets.dtype()) ? targets : targets.to(DType::Float32);
}

// In each sample's place, the one before it.
Tensor partners(const Tensor& samples) { return cat({samples.slice(0, -1), samples.slice(0, 0, -1)}); }

Tensor blended(const Tensor& samples, double own_share) {
  return partners(samples).mul_(1 - own_share).add_(samples * own_share);
}

}  // namespace

BatchTransform mixup(const MixOptions& options) {
  check_options("mixup", options);
  return [options](const Batch& batch, Generator& generator) {
    const Tensor targets = probabilities("mixup", batch, options);
    require(is_floating_point(batch.inputs.dtype()), "mixup: needs floating-point inputs, got ", batch.inputs.dtype(),
            "; put data::to_float() among the transforms");
    const double own_share = draw_beta(options.alpha, generator);
    return Batch{blended(batch.inputs, own_share), blended(targets, own_share), batch.extras};
  };
}

BatchTransform cutmix(const MixOptions& options) {
  check_options("cutmix", options);
  return [options](const Batch& batch, Generator& generator) {
    const Tensor targets = probabilities("cutmix", batch, options);
    require(batch.inputs.dim() >= 3 && batch.inputs.numel() > 0, "cutmix: needs images of (N, ..., H, W), got shape ",
            batch.inputs.shape());
    const double half_side = std::sqrt(1 - draw_beta(options.alpha, generator)) / 2;
    const Tensor inputs = batch.inputs.clone();
    // The edges may cut the rectangle, so what is left of it decides the shares.
    Tensor box = inputs;
    for (const int64_t axis : {-1, -2}) {
      const int64_t middle = detail::draw_below(inputs.size(axis), generator);
      const auto reach = static_cast<int64_t>(half_side * static_cast<double>(inputs.size(axis)));
      box = box.slice(axis, std::max<int64_t>(middle - reach, 0), middle + reach);
    }
    box.copy_(partners(box));
    const double own_share = 1 - static_cast<double>(box.numel()) / static_cast<double>(inputs.numel());
    return Batch{inputs, blended(targets, own_share), batch.extras};
  };
}

}  // namespace hem::data

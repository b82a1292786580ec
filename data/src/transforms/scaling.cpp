#include <algorithm>
#include <cmath>
#include <hem/data/transforms.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "framework/src/check.hpp"

namespace hem::data {

using detail::require;

Transform to_float() {
  return [](const Sample& sample, Generator&) {
    return Sample{sample.input.dtype() == DType::UInt8 ? sample.input / 255 : sample.input.to(DType::Float32),
                  sample.target, sample.extras};
  };
}

Transform normalize(const OneOrList<double>& mean, const OneOrList<double>& std) {
  require(std::ranges::all_of(mean.values(), [](double value) { return std::isfinite(value); }) &&
              std::ranges::all_of(std.values(), [](double value) { return value > 0 && std::isfinite(value); }),
          "normalize: each mean must be finite, and each std finite and positive");
  return [=](const Sample& sample, Generator&) {
    const Tensor& x = sample.input;
    require(is_floating_point(x.dtype()) && x.dim() > 0, "normalize: needs a floating-point input of (C, ...), got ",
            x.dtype(), " ", x.shape(), "; put data::to_float() first");
    const auto by_channel = [&](const char* name, const OneOrList<double>& values) {
      Shape shape = Shape::filled(x.dim(), 1);
      shape[0] = -1;
      const bool shared = values.values().size() == 1;
      return tensor(shared ? values.values() : detail::expand_option("normalize", name, values, x.size(0)), x.options())
          .reshape(shape);
    };
    return Sample{(x - by_channel("mean", mean)) / by_channel("std", std), sample.target, sample.extras};
  };
}

}  // namespace hem::data

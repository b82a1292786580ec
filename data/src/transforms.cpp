#include <algorithm>
#include <cmath>
#include <hem/data/image.hpp>
#include <hem/data/transforms.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/ops/shaping.hpp>

#include "framework/src/check.hpp"

namespace hem::data {

using detail::require;

namespace {

Shape height_and_width(const char* op, const Tensor& image) {
  require(image.dim() >= 2, op, ": needs an image of (..., H, W), got shape ", image.shape());
  return {image.size(-2), image.size(-1)};
}

// Applies `change(tensor, is_mask)` to the input, and to the target if that is a mask.
template <class Change>
Sample with_mask(const char* op, const Sample& sample, const Change& change) {
  const Shape plane = height_and_width(op, sample.input);
  if (!sample.target.defined() || sample.target.dim() < 2) return {change(sample.input, false), sample.target};
  require(height_and_width(op, sample.target) == plane, op, ": the target of shape ", sample.target.shape(),
          " is no mask for the input of shape ", sample.input.shape(), "; write a transform of your own for it");
  return {change(sample.input, false), change(sample.target, true)};
}

// The rows and columns that a crop of `size` leaves over.
Shape crop_slack(const char* op, const Shape& plane, const Shape& size) {
  require(size[0] <= plane[0] && size[1] <= plane[1], op, ": cannot cut ", size, " from an image of ", plane);
  return {plane[0] - size[0], plane[1] - size[1]};
}

Tensor cropped(const Tensor& image, int64_t top, int64_t left, const Shape& size) {
  return image.slice(-2, top, top + size[0]).slice(-1, left, left + size[1]);
}

// Resizes one axis. Each output pixel takes the input pixel under its centre, so no new labels arise.
Tensor resize_nearest(const Tensor& mask, int64_t axis, int64_t size) {
  const Tensor centres = arange(size, {.dtype = DType::Float64, .device = mask.device()}) + 0.5;
  return mask.index_select(axis, (centres * mask.size(axis) / size).to(DType::Int64));
}

Transform random_flip(const char* op, int64_t axis, double p) {
  require(p >= 0 && p <= 1, op, ": p must be from 0 to 1, got ", p);
  return [=](const Sample& sample, Generator& generator) {
    const bool flips = rand({}, {}, generator).item<double>() < p;
    return with_mask(op, sample, [&](const Tensor& image, bool) { return flips ? image.flip(axis) : image; });
  };
}

}  // namespace

Transform to_float() {
  return [](const Sample& sample, Generator&) {
    return Sample{sample.input.dtype() == DType::UInt8 ? sample.input / 255 : sample.input.to(DType::Float32),
                  sample.target};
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
    return Sample{(x - by_channel("mean", mean)) / by_channel("std", std), sample.target};
  };
}

Transform resize(const Ints& size) {
  return [size, plane = detail::expand_sizes("resize", "size", size, 2, 1)](const Sample& sample, Generator&) {
    return with_mask("resize", sample, [&](const Tensor& image, bool is_mask) {
      if (!is_mask || is_floating_point(image.dtype())) return resize_image(image, size);
      return resize_nearest(resize_nearest(image, -2, plane[0]), -1, plane[1]);
    });
  };
}

Transform center_crop(const Ints& size) {
  constexpr const char* op = "center_crop";
  return [plane = detail::expand_sizes(op, "size", size, 2, 1)](const Sample& sample, Generator&) {
    const Shape slack = crop_slack(op, height_and_width(op, sample.input), plane);
    // Halves round to even, as in torchvision.
    const auto half = [](int64_t count) { return std::llrint(static_cast<double>(count) / 2); };
    return with_mask(op, sample,
                     [&](const Tensor& image, bool) { return cropped(image, half(slack[0]), half(slack[1]), plane); });
  };
}

Transform random_crop(const Ints& size, const RandomCropOptions& options) {
  constexpr const char* op = "random_crop";
  return [options, plane = detail::expand_sizes(op, "size", size, 2, 1),
          amounts = detail::expand_sizes(op, "padding", options.padding, 2, 0)](const Sample& sample,
                                                                                Generator& generator) {
    const Shape whole = height_and_width(op, sample.input);
    const Shape slack = crop_slack(op, {whole[0] + 2 * amounts[0], whole[1] + 2 * amounts[1]}, plane);
    const auto top = randint(0, slack[0] + 1, {}, {}, generator).item<int64_t>();
    const auto left = randint(0, slack[1] + 1, {}, {}, generator).item<int64_t>();
    return with_mask(op, sample, [&](const Tensor& image, bool is_mask) {
      const Scalar fill = options.padding_mode != PadMode::Constant ? 0 : is_mask ? options.mask_fill : options.fill;
      return cropped(pad(image, {amounts[1], amounts[1], amounts[0], amounts[0]}, options.padding_mode, fill), top,
                     left, plane);
    });
  };
}

Transform random_horizontal_flip(double p) { return random_flip("random_horizontal_flip", -1, p); }
Transform random_vertical_flip(double p) { return random_flip("random_vertical_flip", -2, p); }

}  // namespace hem::data

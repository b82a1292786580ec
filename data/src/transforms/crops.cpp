// The transforms that resize, crop and flip.

#include <algorithm>
#include <cmath>
#include <hem/data/image.hpp>
#include <hem/ops/math.hpp>
#include <hem/ops/shaping.hpp>

#include "data/src/transforms/draws.hpp"
#include "data/src/transforms/masks.hpp"

namespace hem::data {

using detail::height_and_width;
using detail::require;
using detail::UniformRange;
using detail::with_masks;

namespace {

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

Tensor resized(const Tensor& image, bool is_mask, const Shape& size) {
  if (!is_mask || is_floating_point(image.dtype())) return resize_image(image, {size[0], size[1]});
  return resize_nearest(resize_nearest(image, -2, size[0]), -1, size[1]);
}

Shape filled_plane(const char* op, const Tensor& image) {
  Shape plane = height_and_width(op, image);
  require(plane[0] > 0 && plane[1] > 0, op, ": needs a height and a width above 0, got shape ", image.shape());
  return plane;
}

// `side * to / from`, rounded down, but at least one pixel.
int64_t in_proportion(int64_t side, int64_t to, int64_t from) {
  const double exact = static_cast<double>(side) * static_cast<double>(to) / static_cast<double>(from);
  return static_cast<int64_t>(std::clamp(exact, 1.0, static_cast<double>(detail::max_extent)));
}

struct Box {
  int64_t top;
  int64_t left;
  Shape size;
};

// torchvision's rule: ten tries for a box that fits, and then the largest one in the middle whose ratio is allowed.
Box random_box(const Shape& plane, const UniformRange& scale, const UniformRange& ratio, Generator& generator) {
  const auto height = static_cast<double>(plane[0]), width = static_cast<double>(plane[1]);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * scale.draw(generator);
    const double aspect = std::exp(UniformRange{std::log(ratio.least), std::log(ratio.most)}.draw(generator));
    const double rows = std::rint(std::sqrt(area / aspect)), columns = std::rint(std::sqrt(area * aspect));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    const Shape size{std::llrint(rows), std::llrint(columns)};
    const int64_t top = detail::draw_below(plane[0] - size[0] + 1, generator);
    return {top, detail::draw_below(plane[1] - size[1] + 1, generator), size};
  }
  const Shape size{std::llrint(std::clamp(width / ratio.least, 1.0, height)),
                   std::llrint(std::clamp(height * ratio.most, 1.0, width))};
  return {(plane[0] - size[0]) / 2, (plane[1] - size[1]) / 2, size};
}

Transform random_flip(const char* op, int64_t axis, double p) {
  require(p >= 0 && p <= 1, op, ": p must be from 0 to 1, got ", p);
  return [=](const Sample& sample, Generator& generator) {
    const bool flips = rand({}, {}, generator).item<double>() < p;
    return with_masks(op, sample, [&](const Tensor& image, bool) { return flips ? image.flip(axis) : image; });
  };
}

}  // namespace

Transform resize(const Ints& size) {
  return [plane = detail::expand_sizes("resize", "size", size, 2, 1)](const Sample& sample, Generator&) {
    return with_masks("resize", sample,
                      [&](const Tensor& image, bool is_mask) { return resized(image, is_mask, plane); });
  };
}

Transform resize_shorter_side(int64_t size, std::optional<int64_t> max_size) {
  constexpr const char* op = "resize_shorter_side";
  require(size > 0, op, ": size must be positive, got ", size);
  const int64_t longest = max_size.value_or(INT64_MAX);
  require(longest >= size, op, ": max_size must be at least the size of ", size, ", got ", longest);
  return [=](const Sample& sample, Generator&) {
    const Shape old = filled_plane(op, sample.input);
    int64_t shorter = size, longer = in_proportion(std::max(old[0], old[1]), size, std::min(old[0], old[1]));
    if (longer > longest) shorter = in_proportion(shorter, longest, std::exchange(longer, longest));
    const Shape plane = old[0] < old[1] ? Shape{shorter, longer} : Shape{longer, shorter};
    return with_masks(op, sample, [&](const Tensor& image, bool is_mask) { return resized(image, is_mask, plane); });
  };
}

Transform center_crop(const Ints& size) {
  constexpr const char* op = "center_crop";
  return [plane = detail::expand_sizes(op, "size", size, 2, 1)](const Sample& sample, Generator&) {
    const Shape slack = crop_slack(op, height_and_width(op, sample.input), plane);
    // Halves round to even, as in torchvision.
    const auto half = [](int64_t count) { return std::llrint(static_cast<double>(count) / 2); };
    return with_masks(op, sample,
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
    const int64_t top = detail::draw_below(slack[0] + 1, generator);
    const int64_t left = detail::draw_below(slack[1] + 1, generator);
    return with_masks(op, sample, [&](const Tensor& image, bool is_mask) {
      const Scalar fill = options.padding_mode != PadMode::Constant ? 0 : is_mask ? options.mask_fill : options.fill;
      return cropped(pad(image, {amounts[1], amounts[1], amounts[0], amounts[0]}, options.padding_mode, fill), top,
                     left, plane);
    });
  };
}

Transform random_resized_crop(const Ints& size, const RandomResizedCropOptions& options) {
  constexpr const char* op = "random_resized_crop";
  const UniformRange scale = detail::range_of(op, "scale", options.scale),
                     ratio = detail::range_of(op, "ratio", options.ratio);
  require(scale.least >= 0 && scale.most > 0 && ratio.least > 0, op, ": scale and ratio must be positive");
  return [=, plane = detail::expand_sizes(op, "size", size, 2, 1)](const Sample& sample, Generator& generator) {
    const Box box = random_box(filled_plane(op, sample.input), scale, ratio, generator);
    return with_masks(op, sample, [&](const Tensor& image, bool is_mask) {
      return resized(cropped(image, box.top, box.left, box.size), is_mask, plane);
    });
  };
}

Transform random_horizontal_flip(double p) { return random_flip("random_horizontal_flip", -1, p); }
Transform random_vertical_flip(double p) { return random_flip("random_vertical_flip", -2, p); }

}  // namespace hem::data

// Each pixel of the result is read from the place that the rotation brings to it. The geometry is torchvision's.

#include <algorithm>
#include <hem/ops/shaping.hpp>
#include <numbers>

#include "data/src/transforms/draws.hpp"
#include "data/src/transforms/masks.hpp"

namespace hem::data {

using detail::require;

namespace {

constexpr const char* op = "random_rotation";

struct Point {
  double x;
  double y;
};

class Rotation {
 public:
  Rotation(const Shape& plane, double degrees, const RandomRotationOptions& options)
      : height(plane[0]), width(plane[1]), new_height(height), new_width(width) {
    const double radians = std::fmod(degrees, 360) * std::numbers::pi / 180;
    cos_ = std::cos(radians);
    sin_ = std::sin(radians);
    const Point half{static_cast<double>(width) / 2, static_cast<double>(height) / 2};
    const Point pivot =
        options.center.empty() ? Point{} : Point{options.center[0] - half.x, options.center[1] - half.y};
    const Point turned_pivot = turned(pivot);
    const Point middle{half.x + pivot.x - turned_pivot.x, half.y + pivot.y - turned_pivot.y};
    if (options.expand) {
      const bool is_square_on = options.center.empty() && std::fmod(degrees, 90) == 0;
      const auto span = [&](double centre, double reach) {
        constexpr double slack = 1e-4;  // so that a rounding error adds no pixel
        return std::llrint(is_square_on ? 2 * reach
                                        : std::ceil(centre + reach - slack) - std::floor(centre - reach + slack));
      };
      new_width = span(middle.x, std::abs(cos_) * half.x + std::abs(sin_) * half.y);
      new_height = span(middle.y, std::abs(sin_) * half.x + std::abs(cos_) * half.y);
    }
    const Point corner = turned({static_cast<double>(1 - new_width) / 2, static_cast<double>(1 - new_height) / 2});
    first_ = {middle.x - 0.5 + corner.x, middle.y - 0.5 + corner.y};
  }

  // Calls `use(pixel, source)` for each pixel of the result. The input's pixels lie at whole coordinates.
  template <class Use>
  void for_each_pixel(const Use& use) const {
    for (int64_t row = 0, pixel = 0; row < new_height; ++row) {
      const Point down = turned({0, static_cast<double>(row)});
      Point source{first_.x + down.x, first_.y + down.y};
      for (int64_t column = 0; column < new_width; ++column, source.x += cos_, source.y += sin_) use(pixel++, source);
    }
  }

  // Whether a place is less than `margin` beyond the outermost pixels.
  bool is_within(double margin, Point place) const {
    return place.x > -margin && place.x < static_cast<double>(width - 1) + margin && place.y > -margin &&
           place.y < static_cast<double>(height - 1) + margin;
  }

  Shape new_shape(Shape shape) const {
    shape.end()[-2] = new_height;
    shape.end()[-1] = new_width;
    return shape;
  }

  int64_t height, width, new_height, new_width;

 private:
  Point turned(Point point) const { return {cos_ * point.x - sin_ * point.y, sin_ * point.x + cos_ * point.y}; }

  double cos_;
  double sin_;
  Point first_{};
};

// Any dtype and device. The fill is one more pixel, after the last.
Tensor nearest(const Tensor& image, const Rotation& rotation, Scalar fill) {
  const Tensor picks = empty({rotation.new_height, rotation.new_width}, {.dtype = DType::Int64});
  int64_t* const pick = picks.mutable_data<int64_t>();
  const auto whole = [](double place) { return static_cast<int64_t>(2 * place + 1) / 2; };
  rotation.for_each_pixel([&](int64_t pixel, Point source) {
    pick[pixel] = rotation.is_within(0.5, source) ? whole(source.y) * rotation.width + whole(source.x)
                                                  : rotation.height * rotation.width;
  });
  return pad(image.flatten(-2), {0, 1}, PadMode::Constant, fill)
      .index_select(-1, picks.flatten().to(image.device()))
      .reshape(rotation.new_shape(image.shape()));
}

// Around the image lie zeros. As in torchvision, a pixel at its edge then fades to the fill by the share that they had.
template <class Real>
Tensor bilinear(const Tensor& image, const Rotation& rotation, Scalar fill_value) {
  const Tensor framed = pad(image.detach().to(Device::cpu()), {1, 2, 1, 2}).to(dtype_of<Real>()).contiguous();
  const Tensor result = full(rotation.new_shape(image.shape()), fill_value, framed.options());
  const int64_t stride = framed.size(-1), plane = framed.size(-2) * stride, planes = framed.numel() / plane;
  const int64_t new_plane = rotation.new_height * rotation.new_width;
  const Real* const inputs = framed.data<Real>();
  Real* const outputs = result.mutable_data<Real>();
  const Real fill = fill_value.to<Real>();
  const auto share_inside = [](double place, int64_t size) {
    return std::min({place + 1, static_cast<double>(size) - place, 1.0});
  };
  rotation.for_each_pixel([&](int64_t pixel, Point source) {
    if (planes == 0 || !rotation.is_within(1, source)) return;
    const auto column = static_cast<int64_t>(source.x + 1), row = static_cast<int64_t>(source.y + 1);
    const auto right = static_cast<Real>(source.x + 1 - static_cast<double>(column));
    const auto down = static_cast<Real>(source.y + 1 - static_cast<double>(row));
    const auto inside =
        static_cast<Real>(share_inside(source.x, rotation.width) * share_inside(source.y, rotation.height));
    for (int64_t index = 0; index < planes; ++index) {
      const Real* const near = inputs + index * plane + row * stride + column;
      const Real value = (1 - down) * ((1 - right) * near[0] + right * near[1]) +
                         down * ((1 - right) * near[stride] + right * near[stride + 1]);
      outputs[index * new_plane + pixel] = inside < 1 ? (value - fill) * inside + fill : value;
    }
  });
  if (!is_floating_point(image.dtype())) {
    for (int64_t index = 0, count = result.numel(); index < count; ++index) outputs[index] = std::rint(outputs[index]);
  }
  return result.to(image.dtype()).to(image.device());
}

}  // namespace

Transform random_rotation(const OneOrList<double>& degrees, const RandomRotationOptions& options) {
  const bool blends = options.interpolation != InterpolateMode::Nearest;
  require(
      !blends || options.interpolation == InterpolateMode::Bilinear || options.interpolation == InterpolateMode::Linear,
      op, ": the interpolation must be Nearest or Bilinear");
  const auto is_place = [](double value) { return std::abs(value) < 1e15; };
  require(options.center.empty() || (options.center.size() == 2 && std::ranges::all_of(options.center, is_place)), op,
          ": center must be {x, y}, in pixels");
  return [=, angles = detail::range_around(0, op, "degrees", degrees)](const Sample& sample, Generator& generator) {
    const Rotation rotation(detail::height_and_width(op, sample.input), angles.draw(generator), options);
    return detail::with_masks(op, sample, [&](const Tensor& image, bool is_mask) {
      const Scalar fill = is_mask ? options.mask_fill : options.fill;
      require(fill.fits(image.dtype()), op, ": ", image.dtype(), " cannot hold the fill of ", fill);
      if (!blends || (is_mask && !is_floating_point(image.dtype()))) return nearest(image, rotation, fill);
      const bool fits_float = image.dtype() == DType::Float32 || element_size(image.dtype()) < 4;
      return fits_float ? bilinear<float>(image, rotation, fill) : bilinear<double>(image, rotation, fill);
    });
  };
}

}  // namespace hem::data

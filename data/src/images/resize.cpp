// Resizes (..., H, W) to (..., new H, new W) on the CPU, one plane at a time and one axis after the other. Along an
// axis, each output pixel is a weighted mean of the input pixels near its centre, with weights that fall off linearly.
// Enlarging is thus bilinear interpolation; for shrinking the window widens by the scale, which prevents aliasing. The
// arithmetic follows Pillow's step by step, so that a model sees the same pixels here and in Python.

#include <algorithm>
#include <cmath>
#include <hem/data/image.hpp>
#include <hem/ops/creation.hpp>

#include "framework/src/check.hpp"

namespace hem::data {
namespace {

// For UInt8 images, the weights are fixed-point numbers with this many bits after the point.
constexpr int fraction_bits = 22;

// Resizes one axis with a triangle filter, which widens to cover every source pixel when shrinking.
template <class T>
class AxisFilter {
 public:
  AxisFilter(int64_t from, int64_t to, bool rounds) : from_(from), rounds_(rounds) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double reach = std::max(scale, 1.0);
    const auto nearest_edge = [&](double place) {
      return std::clamp<int64_t>(static_cast<int64_t>(std::floor(place + 0.5)), 0, from);
    };
    for (int64_t target = 0; target < to; ++target) {
      const double centre = (static_cast<double>(target) + 0.5) * scale;
      const auto weight = [&](int64_t source) {
        return 1 - std::abs((static_cast<double>(source) - centre + 0.5) * (1 / reach));
      };
      // Weights of zero are left out, so that a NaN spreads no further than it must.
      int64_t first = nearest_edge(centre - reach), end = nearest_edge(centre + reach);
      while (weight(first) <= 0) ++first;
      while (weight(end - 1) <= 0) --end;
      double total = 0;
      for (int64_t source = first; source < end; ++source) total += weight(source);
      Window& window = windows_.emplace_back(Window{first, {}});
      for (int64_t source = first; source < end; ++source) {
        const double share = weight(source) / total;
        window.weights.push_back(static_cast<Sum>(is_byte ? std::round(share * (1 << fraction_bits)) : share));
      }
    }
  }

  // From (outer, from, inner) to (outer, to, inner).
  void apply(const T* source, T* target, int64_t outer, int64_t inner) const {
    for (int64_t line = 0; line < outer; ++line, source += from_ * inner) {
      for (const Window& window : windows_) {
        for (int64_t offset = 0; offset < inner; ++offset) {
          int64_t place = window.first * inner + offset;
          Sum sum = 0;
          for (const Sum weight : window.weights) {
            sum += weight * source[place];
            place += inner;
          }
          *target++ = finished(sum);
        }
      }
    }
  }

 private:
  static constexpr bool is_byte = std::is_same_v<T, std::uint8_t>;
  using Sum = std::conditional_t<is_byte, int64_t, double>;

  struct Window {
    int64_t first;
    std::vector<Sum> weights;
  };

  T finished(Sum sum) const {
    if constexpr (is_byte) {
      return static_cast<T>(std::min<Sum>((sum + (1 << (fraction_bits - 1))) >> fraction_bits, 255));
    } else {
      return static_cast<T>(rounds_ ? std::round(sum) : sum);
    }
  }

  int64_t from_;
  bool rounds_;
  std::vector<Window> windows_;
};

template <class T>
Tensor resized_as(const Tensor& image, const Shape& shape) {
  Tensor result = empty(shape, {.dtype = dtype_of<T>()});
  if (result.numel() == 0) return result;
  const Tensor source = image.detach().to(Device()).to(dtype_of<T>()).contiguous();
  const int64_t height = image.size(-2), width = image.size(-1), new_height = result.size(-2),
                new_width = result.size(-1);
  const bool rounds = !is_floating_point(image.dtype());
  const AxisFilter<T> down(height, new_height, rounds), across(width, new_width, rounds);
  // The first pass is rounded, so the order of the two changes the result. This is Pillow's rule for it.
  const bool height_first = height > 100 * width && new_height < height;
  const Tensor between = empty(height_first ? Shape{new_height, width} : Shape{height, new_width}, result.options());

  const T* input = source.data<T>();
  T* middle = between.mutable_data<T>();
  T* output = result.mutable_data<T>();
  for (const T* end = input + source.numel(); input != end; input += height * width, output += new_height * new_width) {
    if (height_first) {
      down.apply(input, middle, 1, width);
      across.apply(middle, output, new_height, 1);
    } else {
      across.apply(input, middle, height, 1);
      down.apply(middle, output, 1, new_width);
    }
  }
  return result;
}

// The result is on the CPU, in the dtype that the filter ran in.
Tensor resized(const Tensor& image, const Shape& shape) {
  switch (image.dtype()) {
    case DType::Bool:
    case DType::UInt8:
      return resized_as<std::uint8_t>(image, shape);
    case DType::Float16:
    case DType::BFloat16:
    case DType::Float32:
      return resized_as<float>(image, shape);
    case DType::Int32:
    case DType::Int64:
    case DType::Float64:
      return resized_as<double>(image, shape);
  }
  detail::unhandled("DType", image.dtype());
}

}  // namespace

Tensor resize_image(const Tensor& image, const Ints& size) {
  const Shape sides = detail::expand_sizes("resize_image", "size", size, 2, 1);
  detail::require(image.dim() >= 2 && image.size(-2) > 0 && image.size(-1) > 0,
                  "resize_image: the last two axes must be a height and a width above 0, got shape ", image.shape());
  Shape shape = image.shape();
  std::ranges::copy(sides, shape.end() - 2);
  if (shape == image.shape()) return image.detach().clone();

  return resized(image, shape).to(image.dtype()).to(image.device());
}

}  // namespace hem::data

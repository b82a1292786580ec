// Resizes (..., H, W) to (..., new H, new W) on the CPU, one plane at a time and one axis after the other. Along an
// axis, each output pixel is a weighted mean of the input pixels near its centre, with weights that fall off linearly.
// Enlarging is thus bilinear interpolation; for shrinking the window widens by the scale, which prevents aliasing. The
// arithmetic follows Pillow's step by step, so that a model sees the same pixels here and in Python.
//
// The filter only ever mixes whole rows, in loops that the compiler vectorises. To change the width, it turns a strip
// of rows into columns, mixes those, and turns the result back.

#include <algorithm>
#include <cmath>
#include <hem/cpu.hpp>
#include <hem/data/image.hpp>
#include <hem/ops/creation.hpp>

#include "data/src/images/transpose.hpp"
#include "framework/src/check.hpp"
#include "framework/src/threads.hpp"

namespace hem::data {
namespace {

// The pixels that are mixed side by side, and so the rows in a strip.
constexpr int64_t strip = 128;

// For UInt8 images, the weights are fixed-point numbers with this many bits after the point.
constexpr int fraction_bits = 22;

// The rows that make one row of the result: `count` of them, `stride` apart, each with its weight.
template <class T, class Weight>
struct WeightedRows {
  const T* first;
  int64_t stride;
  const Weight* weights;
  int64_t count;
};

// Both of these mix `length` pixels, at most a strip. For bytes, a weight is split into 8 and 14 bits, since every CPU
// has vector products of 16 bits. The weights add up to about 1, so the sum for the upper parts fits 16 bits as well.
void mix(std::uint8_t* target, int64_t length, const WeightedRows<std::uint8_t, std::int32_t>& rows, bool) {
  constexpr int lower_bits = 14;
  std::uint16_t upper_sums[strip];
  std::uint32_t lower_sums[strip];
  const auto for_each_product = [&](int64_t row, const auto& use) {
    const auto upper = static_cast<std::uint16_t>(rows.weights[row] >> lower_bits);
    const auto lower = static_cast<std::uint16_t>(rows.weights[row] & ((1 << lower_bits) - 1));
    const std::uint8_t* const pixels = rows.first + row * rows.stride;
    for (int64_t i = 0; i < length; ++i) use(i, upper * pixels[i], std::uint32_t{lower} * std::uint16_t{pixels[i]});
  };
  for_each_product(0, [&](int64_t i, std::uint16_t upper, std::uint32_t lower) {
    upper_sums[i] = upper;
    lower_sums[i] = lower;
  });
  for (int64_t row = 1; row < rows.count; ++row) {
    for_each_product(row, [&](int64_t i, std::uint16_t upper, std::uint32_t lower) {
      upper_sums[i] += upper;
      lower_sums[i] += lower;
    });
  }
  for (int64_t i = 0; i < length; ++i) {
    const std::uint32_t sum = (std::uint32_t{upper_sums[i]} << lower_bits) + lower_sums[i] + (1 << (fraction_bits - 1));
    target[i] = static_cast<std::uint8_t>(std::min<std::int16_t>(static_cast<std::int16_t>(sum >> fraction_bits), 255));
  }
}

template <class T>
void mix(T* target, int64_t length, const WeightedRows<T, double>& rows, bool rounds) {
  double sums[strip];
  std::fill_n(sums, length, 0.0);
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 0; i < length; ++i) sums[i] += rows.weights[row] * rows.first[row * rows.stride + i];
  }
  for (int64_t i = 0; i < length; ++i) target[i] = static_cast<T>(rounds ? std::round(sums[i]) : sums[i]);
}

// Runs `body` compiled for AVX2 if the CPU kernels use that or more. The results are the same.
template <class Body>
void with_wide_vectors(const Body& body) {
#ifdef __x86_64__
  if (instruction_set() != "sse2") return [&]() __attribute__((target("avx2"), flatten)) { body(); }();
#endif
  body();
}

// Resizes one axis with a triangle filter, which widens to cover every source pixel when shrinking.
template <class T>
class AxisFilter {
 public:
  AxisFilter(int64_t from, int64_t to, bool rounds) : from_(from), to_(to), rounds_(rounds) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double reach = std::max(scale, 1.0);
    const auto nearest_edge = [&](double place) {
      return std::clamp<int64_t>(static_cast<int64_t>(std::floor(place + 0.5)), 0, from);
    };
    const int64_t widest = 2 * static_cast<int64_t>(std::ceil(reach)) + 1;
    windows_ = empty({to, 2}, {.dtype = DType::Int64});
    weights_ = empty({to, widest}, {.dtype = dtype_of<Weight>()});
    int64_t* window = windows_.mutable_data<int64_t>();
    Weight* weights = weights_.mutable_data<Weight>();
    for (int64_t target = 0; target < to; ++target, window += 2, weights += widest) {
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
      window[0] = first;
      window[1] = end - first;
      for (int64_t source = first; source < end; ++source) {
        const double share = weight(source) / total;
        weights[source - first] = static_cast<Weight>(is_byte ? std::round(share * (1 << fraction_bits)) : share);
      }
    }
  }

  // From (from, width) to (to, width).
  void change_height(const T* source, T* target, int64_t width) const {
    const int64_t widest = weights_.size(1);
    const int64_t* window = windows_.data<int64_t>();
    const Weight* weights = weights_.data<Weight>();
    with_wide_vectors([&] {
      for (int64_t row = 0; row < to_; ++row, window += 2, weights += widest) {
        for (int64_t column = 0; column < width; column += strip) {
          mix(target + row * width + column, std::min(strip, width - column),
              WeightedRows<T, Weight>{source + window[0] * width + column, width, weights, window[1]}, rounds_);
        }
      }
    });
  }

  // From (height, from) to (height, to).
  void change_width(const T* source, T* target, int64_t height) const {
    const int64_t most_rows = std::min(strip, height);
    const Tensor turned = empty({from_ + to_, most_rows}, {.dtype = dtype_of<T>()});
    T* const before = turned.mutable_data<T>();
    T* const after = before + from_ * most_rows;
    for (int64_t next = 0; next < height; next += strip) {
      // A short last strip starts earlier, so that its length is a multiple of a vector's.
      const int64_t rows = std::min(most_rows, detail::round_up(height - next, 16));
      const int64_t first = std::min(next, height - rows);
      detail::transpose_plane(before, rows, source + first * from_, from_, rows, from_);
      change_height(before, after, rows);
      detail::transpose_plane(target + first * to_, to_, after, rows, to_, rows);
    }
  }

 private:
  static constexpr bool is_byte = std::is_same_v<T, std::uint8_t>;
  using Weight = std::conditional_t<is_byte, std::int32_t, double>;

  int64_t from_;
  int64_t to_;
  bool rounds_;
  Tensor windows_;  // for each target, its first source and how many it has
  Tensor weights_;  // for each target, those of its sources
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

  const T* const inputs = source.data<T>();
  T* const outputs = result.mutable_data<T>();
  const int64_t plane = height * width, new_plane = new_height * new_width;
  detail::parallel_for(source.numel() / plane, plane + new_plane, [&](int64_t first, int64_t last) {
    const Tensor between = empty(height_first ? Shape{new_height, width} : Shape{height, new_width}, result.options());
    T* const middle = between.mutable_data<T>();
    for (int64_t index = first; index < last; ++index) {
      if (height_first) {
        down.change_height(inputs + index * plane, middle, width);
        across.change_width(middle, outputs + index * new_plane, new_height);
      } else {
        across.change_width(inputs + index * plane, middle, height);
        down.change_height(middle, outputs + index * new_plane, new_width);
      }
    }
  });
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

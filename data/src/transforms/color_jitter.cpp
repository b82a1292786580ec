// The changes work in place on a Float32 copy on the CPU, in loops that the compiler vectorises. The formulas are
// torchvision's, which cuts a UInt8 image back to whole numbers after each change.

#include <algorithm>
#include <array>
#include <hem/data/transforms.hpp>

#include "data/src/transforms/draws.hpp"

namespace hem::data {

using detail::require;
using detail::UniformRange;

namespace {

constexpr const char* op = "color_jitter";

// A NaN becomes 0.
float between_zero_and(float most, float value) { return std::min(most, std::max(0.0F, value)); }
float cut_to_whole(float value) { return static_cast<float>(static_cast<std::int32_t>(value)); }

// Rounded once, as PyTorch's fused sum is. Cutting to a whole number would magnify a second rounding to a whole level.
float plus_scaled(float sum, float value, float scale) { return static_cast<float>(double{value} * scale + sum); }

// One image: a plane of grey, or three planes of red, green and blue.
class Picture {
 public:
  Picture(float* values, int64_t channels, int64_t pixels, bool is_bytes)
      : values_(values), channels_(channels), pixels_(pixels), is_bytes_(is_bytes) {}

  void change_brightness(double factor) const { blend(factor, zeros({pixels_})); }
  void change_contrast(double factor) const { blend(factor, grey().mean().expand({pixels_}).contiguous()); }
  void change_saturation(double factor) const {
    if (channels_ == 3) blend(factor, grey());
  }

  // A pixel keeps its brightest and its darkest value, and so walks along a hexagon whose sides are as long as their
  // spread. A channel is brightest within one side of its own corner, and darkest from two sides away.
  void change_hue(double shift) const {
    if (channels_ != 3) return;
    float *const reds = values_, *const greens = reds + pixels_, *const blues = greens + pixels_;
    const auto sides = static_cast<float>(6 * shift);
    const float scale = is_bytes_ ? 255.999F / 255 : 1;  // torchvision's way back from floats
    for (int64_t i = 0, count = pixels_; i < count; ++i) {
      const float red = reds[i], green = greens[i], blue = blues[i];
      const float most = std::max(red, std::max(green, blue)), least = std::min(red, std::min(green, blue));
      const float side = most - least, half_way = 3 * side;
      const float from_red =
          std::copysign((most - red) + (green - least) + (blue - least), green - blue) + sides * side;
      const auto channel = [&](float corner) {
        const float distance = std::abs(half_way - std::abs(half_way - std::abs(from_red - corner * side)));
        return std::min(most, std::max(least, most + side - distance)) * scale;
      };
      reds[i] = channel(0);
      greens[i] = channel(2);
      blues[i] = channel(-2);
    }
    settle();
  }

 private:
  Tensor grey() const {
    if (channels_ == 1) return from_blob(values_, {pixels_});
    Tensor result = empty({pixels_});
    float* const shades = result.mutable_data<float>();
    const float *const reds = values_, *const greens = reds + pixels_, *const blues = greens + pixels_;
    for (int64_t i = 0, count = pixels_; i < count; ++i)
      shades[i] = plus_scaled(plus_scaled(reds[i] * 0.2989F, greens[i], 0.587F), blues[i], 0.114F);
    if (is_bytes_) std::transform(shades, shades + pixels_, shades, [](float shade) { return cut_to_whole(shade); });
    return result;
  }

  // A factor of 1 keeps the picture, and one of 0 gives the other plane.
  void blend(double factor, const Tensor& other) const {
    const auto own_share = static_cast<float>(factor), other_share = static_cast<float>(1 - factor);
    const float* const others = other.data<float>();
    for (float* plane = values_; plane < values_ + channels_ * pixels_; plane += pixels_) {
      for (int64_t i = 0, count = pixels_; i < count; ++i)
        plane[i] = plus_scaled(plane[i] * own_share, others[i], other_share);
    }
    settle();
  }

  // Leaves what the image's own dtype would hold.
  void settle() const {
    float* const end = values_ + channels_ * pixels_;
    const float white = is_bytes_ ? 255 : 1;
    std::transform(values_, end, values_, [white](float value) { return between_zero_and(white, value); });
    if (is_bytes_) std::transform(values_, end, values_, [](float value) { return cut_to_whole(value); });
  }

  float* values_;
  int64_t channels_;
  int64_t pixels_;
  bool is_bytes_;
};

struct Change {
  void (Picture::*apply)(double) const;
  UniformRange range;
  double neutral;
};

Change by_factor(void (Picture::*apply)(double) const, const char* name, const OneOrList<double>& option) {
  const UniformRange range = detail::range_around(1, op, name, option);
  require(range.least >= 0 || !option.is_list(), op, ": ", name, " must not be negative, got ", range.least);
  return {apply, {std::max(range.least, 0.0), range.most}, 1};
}

}  // namespace

Transform color_jitter(const ColorJitterOptions& options) {
  const UniformRange hues = detail::range_around(0, op, "hue", options.hue);
  require(hues.least >= -0.5 && hues.most <= 0.5, op, ": hue must be from -0.5 to 0.5, got {", hues.least, ", ",
          hues.most, "}");
  const std::array changes{by_factor(&Picture::change_brightness, "brightness", options.brightness),
                           by_factor(&Picture::change_contrast, "contrast", options.contrast),
                           by_factor(&Picture::change_saturation, "saturation", options.saturation),
                           Change{&Picture::change_hue, hues, 0}};
  return [changes](const Sample& sample, Generator& generator) {
    const Tensor& image = sample.input;
    const bool is_bytes = image.dtype() == DType::UInt8;
    require((is_bytes || is_floating_point(image.dtype())) && image.dim() >= 3 &&
                (image.size(-3) == 1 || image.size(-3) == 3),
            op, ": needs a uint8 or floating-point input of (..., 1 or 3, H, W), got ", image.dtype(), " ",
            image.shape());
    const Tensor copy = empty(image.shape()).copy_(image.detach());
    float* const values = copy.mutable_data<float>();
    const int64_t channels = image.size(-3), pixels = image.size(-2) * image.size(-1);
    for (const int64_t index : randperm(std::ssize(changes), {}, generator).to_vector<int64_t>()) {
      const Change& change = changes.at(index);
      const double amount = change.range.draw(generator);
      if (amount == change.neutral) continue;
      for (int64_t first = 0; first < copy.numel(); first += channels * pixels)
        (Picture(values + first, channels, pixels, is_bytes).*change.apply)(amount);
    }
    return Sample{copy.to(image.dtype()).to(image.device()), sample.target, sample.extras};
  };
}

}  // namespace hem::data

// Files do not say which of a sample's axes holds the channels, nor whether it is a picture or a series. The options
// may; otherwise the stored shape has to.

#include "data/src/sets/sample_shape.hpp"

#include <algorithm>
#include <cmath>

namespace hem::detail {
namespace {

// Scores one reading of a picture's three axes. One or three channels score highest, then two or four, and a square
// picture breaks a tie.
int plausibility(int64_t channels, int64_t height, int64_t width) {
  return (channels == 1 || channels == 3 ? 2 : 0) + (channels <= 4 ? 2 : 0) + (height == width ? 1 : 0);
}

Shape without_axis(Shape shape, int64_t axis) {
  shape.erase(axis);
  return shape;
}

// The height and width of the pictures in the array.
Shape picture_sides(const Array& samples, std::optional<bool> channels_last) {
  const Shape& shape = samples.shape;
  Shape stored = without_axis(shape, 0);
  if (stored.rank() == 3) {
    const int first = plausibility(stored[0], stored[1], stored[2]),
              last = plausibility(stored[2], stored[0], stored[1]);
    require(channels_last || first != last || stored.numel() == 1, "shape ", shape,
            " could be (N, C, H, W), (N, H, W, C) or volumes; set the channels_last option, or read volumes with "
            "hem::load or hem::load_tensor");
    return without_axis(stored, channels_last.value_or(last > first) ? 2 : 0);
  }
  require(stored.rank() == 2, "images must have shape (N, H, W), (N, C, H, W) or (N, H, W, C), got ", shape,
          "; for flattened pictures or series, set the sample_shape option");
  const int64_t narrow = std::min(stored[0], stored[1]), wide = std::max(stored[0], stored[1]);
  require(samples.dtype == DType::UInt8 || wide < 8 * std::max<int64_t>(narrow, 4), "shape ", shape,
          " could be narrow pictures or series of several channels; set the sample_shape option to ", stored[0], "x",
          stored[1], " or to ", wide);
  return stored;
}

}  // namespace

int64_t square_side(int64_t pixels) {
  const auto side = static_cast<int64_t>(std::sqrt(std::max<int64_t>(pixels, 0)));
  return side * side == pixels ? side : 0;
}

bool fills_a_sample(int64_t values, const SetOptions& options) {
  const Shape sides = options.sample_shape.values();
  if (sides.empty()) return square_side(values) > 1;
  if (sides[0] == -1) return false;
  return values == sides.numel() || (options.channels_last && values > 0 && values % sides.numel() == 0);
}

Array with_sample_shape(const Array& samples, Shape sides, std::optional<bool> channels_last) {
  require(samples.rank() > 1 && without_axis(samples.shape, 0).numel() > 0, "samples of shape ", samples.shape,
          " have no pixels");
  const Shape stored = without_axis(samples.shape, 0);
  if (sides.empty()) sides = picture_sides(samples, channels_last);
  if (sides[0] == -1)
    sides[0] = channels_last ? stored[*channels_last ? 0 : stored.rank() - 1] : std::ranges::max(stored);

  const int64_t channels = stored.numel() / sides.numel();
  const bool is_flat = stored.rank() == 1 && stored[0] % sides.numel() == 0;
  const bool may_be_first = is_flat || stored == sides || without_axis(stored, 0) == sides;
  const bool may_be_last = is_flat || stored == sides || without_axis(stored, stored.rank() - 1) == sides;
  const bool is_last = channels_last.value_or(may_be_last);
  require(is_last ? may_be_last : may_be_first, "a sample is stored as ", stored,
          ", which does not fit the sample_shape ", "option's ", sides,
          channels_last ? " with that setting of the channels_last option" : "");
  require(channels_last || channels == 1 || may_be_first != may_be_last, "a sample of ", stored, " has ", channels,
          " channels of ", sides, "; set the channels_last option to say whether they are interleaved");

  const bool moves_channels = is_last && channels > 1;
  Shape shape = sides;
  shape.insert(moves_channels ? shape.rank() : 0, channels);
  shape.insert(0, samples.shape[0]);
  const Array result = samples.reshaped(shape);
  return moves_channels ? result.permute(sides.rank() == 1 ? Shape{0, 2, 1} : Shape{0, 3, 1, 2}) : result;
}

}  // namespace hem::detail

#pragma once

#include <functional>
#include <hem/data/dataset.hpp>
#include <hem/padding.hpp>

namespace hem::data {

/// Changes one sample. The loader gives it a generator that depends on the seed, the epoch and the sample alone.
using Transform = std::function<Sample(const Sample& sample, Generator& generator)>;

/// Makes the input Float32, and divides UInt8 by 255.
Transform to_float();
/// `(input - mean) / std` for a floating-point input of (C, ...), with one value or one for each channel.
Transform normalize(const OneOrList<double>& mean, const OneOrList<double>& std);

// These work on the last two axes. A target with two axes or more is a mask: it must have the input's height and width,
// and goes through the same change. Sizes are one number or {height, width}.

/// Resizes with antialiasing. A mask of integers takes its nearest neighbours.
Transform resize(const Ints& size);
/// Refuses an image that is too small, where torchvision pads it.
Transform center_crop(const Ints& size);

/// The padding before the crop. `fill` and `mask_fill` are for the Constant mode.
struct RandomCropOptions {
  Ints padding = 0;  ///< on both sides: one amount, or {vertical, horizontal}
  PadMode padding_mode = PadMode::Constant;
  Scalar fill = 0;
  Scalar mask_fill = 0;  ///< cross_entropy's `ignore_index` keeps the padding out of the loss
};

/// Pads, and crops at a random place.
Transform random_crop(const Ints& size, const RandomCropOptions& options = {});
/// Each flips with probability `p`.
Transform random_horizontal_flip(double p = 0.5);
Transform random_vertical_flip(double p = 0.5);

}  // namespace hem::data

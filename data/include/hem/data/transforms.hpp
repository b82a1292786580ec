#pragma once

#include <functional>
#include <hem/data/dataset.hpp>
#include <hem/ops/pooling.hpp>
#include <hem/padding.hpp>
#include <optional>

namespace hem::data {

/// Changes one sample. The loader gives it a generator that depends on the seed, the epoch and the sample alone.
/// If the result has no extras, the loader keeps those that the sample had.
using Transform = std::function<Sample(const Sample& sample, Generator& generator)>;
/// The same for a batch. Its generator depends on the seed, the epoch and the batch's place in it.
using BatchTransform = std::function<Batch(const Batch& batch, Generator& generator)>;

/// Makes the input Float32, and divides UInt8 by 255.
Transform to_float();
/// `(input - mean) / std` for a floating-point input of (C, ...), with one value or one for each channel.
Transform normalize(const OneOrList<double>& mean, const OneOrList<double>& std);

/// Each is a range {least, most}, or one number for how far the range reaches to both sides of no change.
struct ColorJitterOptions {
  OneOrList<double> brightness = 0;  ///< a factor, like the next two
  OneOrList<double> contrast = 0;
  OneOrList<double> saturation = 0;
  OneOrList<double> hue = 0;  ///< a share of the colour wheel, from -0.5 to 0.5
};

/// Makes the four changes in a random order, to an input of (..., 1 or 3, H, W). That is UInt8, or floating-point from
/// 0 to 1, so `normalize` comes later.
Transform color_jitter(const ColorJitterOptions& options);

// These work on the last two axes. A target or an extra with two axes or more is a mask: it must have the input's
// height and width, and goes through the same change. A mask of integers takes its nearest neighbours. Sizes are one
// number or {height, width}.

/// Resizes with antialiasing.
Transform resize(const Ints& size);
/// Keeps the proportions, as torchvision's `Resize` does for one number. `max_size` bounds the longer side.
Transform resize_shorter_side(int64_t size, std::optional<int64_t> max_size = std::nullopt);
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

/// The ranges that a crop is drawn from.
struct RandomResizedCropOptions {
  OneOrList<double> scale = {0.08, 1};           ///< its share of the image's area
  OneOrList<double> ratio = {3.0 / 4, 4.0 / 3};  ///< its width over its height
};

/// Crops a random part, and resizes it with antialiasing.
Transform random_resized_crop(const Ints& size, const RandomResizedCropOptions& options = {});

/// `fill` and `mask_fill` are for the corners that the image leaves.
struct RandomRotationOptions {
  InterpolateMode interpolation = InterpolateMode::Nearest;  ///< or Bilinear
  bool expand = false;              ///< enlarges the result to hold the whole image, if that turns about its middle
  std::vector<double> center = {};  ///< {x, y} from the top left corner; by default the middle
  Scalar fill = 0;
  Scalar mask_fill = 0;
};

/// Turns counter-clockwise by an angle from {least, most}, or from `-degrees` to `degrees`.
Transform random_rotation(const OneOrList<double>& degrees, const RandomRotationOptions& options = {});

/// Each flips with probability `p`.
Transform random_horizontal_flip(double p = 0.5);
Transform random_vertical_flip(double p = 0.5);

// These mix each sample of a batch with the one before it. The targets are labels of (N) or probabilities of
// (N, classes), and become probabilities. Extras stay as they are.

/// For `mixup` and `cutmix`.
struct MixOptions {
  double alpha = 1;                                   ///< a batch's share of its own samples is Beta(alpha, alpha)
  std::optional<int64_t> num_classes = std::nullopt;  ///< needed for labels
};

/// Blends floating-point inputs.
BatchTransform mixup(const MixOptions& options = {});
/// Pastes a random rectangle of the last two axes.
BatchTransform cutmix(const MixOptions& options = {});

}  // namespace hem::data

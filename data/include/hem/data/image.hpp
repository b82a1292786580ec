#pragma once

#include <filesystem>
#include <hem/tensor.hpp>

namespace hem::data {

/// By default the pixels come as stored, as in torchvision.
struct ImageOptions {
  bool exif_orientation = false;  ///< turns a photo upright, as a viewer would
};

/// A PNG or JPEG file, told apart by content, as UInt8 (3, H, W).
Tensor load_image(const std::filesystem::path& path, const ImageOptions& options = {});
/// The palette indices or grey levels of a PNG file, as Int64 (H, W).
Tensor load_mask(const std::filesystem::path& path);
/// Writes UInt8 (H, W), (1, H, W) or (3, H, W) as PNG or JPEG, by the path's extension.
void save_image(const Tensor& image, const std::filesystem::path& path);

/// Resizes the last two axes to one size or to {height, width}, bilinearly and with antialiasing, as Pillow does.
/// The result has the input's dtype and device, and is off the tape.
Tensor resize_image(const Tensor& image, const Ints& size);

}  // namespace hem::data

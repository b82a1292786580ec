#pragma once

#include <filesystem>
#include <hem/tensor.hpp>

namespace hem::data {

/// What becomes of a picture with more than 8 bits to a sample.
enum class BitDepth : std::uint8_t {
  Auto,   ///< as Eight, but an error where that would crush the data, as it does 10 bits stored in 16
  Eight,  ///< UInt8: the high byte of 16 bits; other types are clipped to 0 to 255
  Full,   ///< Float32 with the values as stored, also for pictures of 8 bits
};

/// By default the pixels come as in torchvision.
struct ImageOptions {
  bool exif_orientation = false;        ///< turns a photo upright, as a viewer would
  BitDepth bit_depth = BitDepth::Auto;  ///< for scans and other pictures of more than 8 bits
};

/// A PNG, JPEG, BMP, GIF, Netpbm, TIFF or WebP file, told apart by content, as (3, H, W). Of several pages or frames,
/// it gives the first.
Tensor load_image(const std::filesystem::path& path, const ImageOptions& options = {});
/// The palette indices or grey levels of a PNG file, as Int64 (H, W).
Tensor load_mask(const std::filesystem::path& path);
/// Writes UInt8 (H, W), (1, H, W) or (3, H, W) as PNG or JPEG, by the path's extension.
void save_image(const Tensor& image, const std::filesystem::path& path);

/// Resizes the last two axes to one size or to {height, width}, bilinearly and with antialiasing, as Pillow does.
/// The result has the input's dtype and device, and is off the tape.
Tensor resize_image(const Tensor& image, const Ints& size);

}  // namespace hem::data

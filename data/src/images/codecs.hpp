#pragma once

// A decoder for each format of pictures, and what they share. All give RGB: alpha is dropped, and gamma and colour
// profiles are ignored. One whose library is not in the build throws.

#include <filesystem>
#include <string>

#include "framework/src/array.hpp"
#include "io/src/file.hpp"

namespace hem::detail {

inline constexpr int64_t max_pixels = int64_t{1} << 28;

// An open file, as the C libraries want it.
struct ImageSource {
  explicit ImageSource(const std::filesystem::path& file_path, int64_t most_pixels = max_pixels);

  std::string all_bytes() const { return io::InputFile(path).read_text(0, size); }
  // Throws if the header gives no pixels or too many, or if the file is shorter than `least_bytes`, the fewest that
  // could encode the image. Called before allocating, so that a false header cannot claim memory.
  void check_size(int64_t height, int64_t width, int64_t least_bytes) const;
  // Reports a decoder's failure, with the place that it had reached in `file`, if it read from there.
  [[noreturn]] void fail(const char* format, bool truncated, const char* cause) const;

  std::filesystem::path path;
  int64_t size;
  int64_t pixel_limit;
  std::unique_ptr<std::FILE, io::FileCloser> file;
};

struct DecodedImage {
  Array planes;                 // (3, H, W) with the values as stored: UInt8, or Float32 for any other kind of sample
  int white = 0;                // the top of the Float32 samples' range; 0 if they have none, as floats do not
  int orientation = 1;          // EXIF's code, from 1 (upright) to 8
  bool has_more_pages = false;  // besides previews
};

// Takes pixels of `Step` bytes that start with red, green and blue.
template <int64_t Step>
Array to_planes(const std::uint8_t* pixels, int64_t height, int64_t width) {
  Array planes = Array::empty({3, height, width}, DType::UInt8);
  auto* target = planes.data<std::uint8_t>();
  for (int64_t channel = 0; channel < 3; ++channel) {
    for (int64_t pixel = 0; pixel < height * width; ++pixel) *target++ = pixels[Step * pixel + channel];
  }
  return planes;
}

[[noreturn]] void fail_without_library(const std::filesystem::path& path, const char* library, const char* package);

DecodedImage read_bmp(const ImageSource& source);
DecodedImage read_gif(const ImageSource& source);
DecodedImage read_jpeg(const ImageSource& source);
DecodedImage read_netpbm(const ImageSource& source);
DecodedImage read_png(const ImageSource& source);
DecodedImage read_tiff(const ImageSource& source);
DecodedImage read_webp(const ImageSource& source);

// The palette indices or grey levels, as Int64 (H, W).
Array read_png_mask(const ImageSource& source);

// These take contiguous UInt8 (H, W, 1) or (H, W, 3) on the CPU.
void write_jpeg(const Array& pixels, const std::filesystem::path& path);
void write_png(const Array& pixels, const std::filesystem::path& path);

}  // namespace hem::detail

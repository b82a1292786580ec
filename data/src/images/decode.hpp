#pragma once

#include <filesystem>
#include <string>

#include "framework/src/array.hpp"
#include "io/src/file.hpp"

namespace hem::detail {

inline constexpr int64_t max_pixels = int64_t{1} << 28;

enum class ImageFormat : std::uint8_t { None, Png, Jpeg };

ImageFormat format_by_content(const std::filesystem::path& path);
// The extension may be in any letter case.
ImageFormat format_by_extension(const std::filesystem::path& path);
// A PNG or JPEG file as UInt8 (3, H, W).
Array read_image(const std::filesystem::path& path, bool turn_upright);

// What the two decoders share.

struct DecodedImage {
  Array planes;         // UInt8 (3, H, W), as stored
  int orientation = 1;  // EXIF's code, from 1 (upright) to 8
};

// An open file, as the C libraries want it.
struct ImageSource {
  explicit ImageSource(const std::filesystem::path& file_path);

  // Throws if the header gives more than max_pixels, or if the file is shorter than `least_bytes`, the fewest that
  // could encode the image. Called before allocating, so that a false header cannot claim memory.
  void check_size(int64_t height, int64_t width, int64_t least_bytes) const;
  // Reports a decoder's failure, with the place that it had reached.
  [[noreturn]] void fail(const char* format, bool truncated, const char* cause) const;

  std::filesystem::path path;
  int64_t size;
  std::unique_ptr<std::FILE, io::FileCloser> file;
};

}  // namespace hem::detail

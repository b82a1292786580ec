#pragma once

#include <hem/data/image.hpp>

#include "data/src/images/codecs.hpp"

namespace hem::detail {

inline constexpr const char* image_formats = "PNG, JPEG, BMP, GIF, Netpbm, TIFF or WebP";

// Whether the file starts as one of those formats does.
bool has_image_signature(const std::filesystem::path& path);

// How a picture fared on its way to 8 bits.
enum class Narrowing : std::uint8_t { None, Fair, Crushing };

struct Picture {
  Array planes;  // (3, H, W)
  Narrowing narrowing = Narrowing::None;
  bool has_more_pages = false;
};

// Takes BitDepth::Auto for Eight, and leaves it to the caller to refuse a crushed picture.
Picture read_image(const ImageSource& source, const data::ImageOptions& options);
[[noreturn]] void refuse_crushed(const std::filesystem::path& path);

}  // namespace hem::detail

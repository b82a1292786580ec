#pragma once

#include <cstdint>
#include <span>

namespace hem::detail {

// The orientation tag, 1 to 8, of EXIF data that starts at its TIFF header, or at "Exif" before that. Like a viewer,
// it takes a missing or damaged tag for 1, which is upright.
int exif_orientation(std::span<const std::uint8_t> tiff);

}  // namespace hem::detail

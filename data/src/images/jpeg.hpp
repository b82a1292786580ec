#pragma once

#include "data/src/images/decode.hpp"

namespace hem::detail {

// Grey and CMYK become RGB.
DecodedImage read_jpeg(const std::filesystem::path& path);
// Takes contiguous UInt8 (H, W, 1) or (H, W, 3) on the CPU.
void write_jpeg(const Array& pixels, const std::filesystem::path& path);

}  // namespace hem::detail

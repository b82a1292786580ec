#pragma once

#include "data/src/images/decode.hpp"

namespace hem::detail {

// Drops alpha, keeps the high byte of 16 bits, and ignores gamma.
DecodedImage read_png(const std::filesystem::path& path);
// The palette indices or grey levels, as Int64 (H, W).
Array read_png_mask(const std::filesystem::path& path);
// Takes contiguous UInt8 (H, W, 1) or (H, W, 3) on the CPU.
void write_png(const Array& pixels, const std::filesystem::path& path);

}  // namespace hem::detail

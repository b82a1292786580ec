#pragma once

#include <filesystem>

#include "io/src/archive.hpp"

namespace hem::detail::io {

// The arrays come back on the CPU, in the order of their data. A checksum of hem's is verified, and left out of the
// metadata.
Archive read_safetensors(const std::filesystem::path& path);
// The arrays may have any strides and device.
void write_safetensors(const Archive& archive, const std::filesystem::path& path, bool with_checksum);

}  // namespace hem::detail::io

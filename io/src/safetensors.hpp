#pragma once

#include <filesystem>

#include "io/src/archive.hpp"

namespace hem::detail::io {

// The arrays come back on the CPU, in the order of their data.
Archive read_safetensors(const std::filesystem::path& path);
// The arrays may have any strides and device.
void write_safetensors(const Archive& archive, const std::filesystem::path& path);

}  // namespace hem::detail::io

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail::io {

struct Archive {
  std::vector<std::pair<std::string, Array>> arrays;
  std::map<std::string, std::string> metadata;
};

// The arrays come back on the CPU, in the order of their data.
Archive read_safetensors(const std::filesystem::path& path);
// The arrays may have any strides and device.
void write_safetensors(const Archive& archive, const std::filesystem::path& path);

}  // namespace hem::detail::io

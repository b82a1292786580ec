#pragma once

#include <filesystem>

#include "framework/src/io/archive.hpp"

namespace hem::detail::io {

// These tell the formats apart by content.

// safetensors, .npz or PyTorch's.
Archive read_archive(const std::filesystem::path& path);
// .npy or IDX.
Array read_array(const std::filesystem::path& path);

}  // namespace hem::detail::io

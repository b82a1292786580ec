#pragma once

#include <filesystem>

#include "io/src/archive.hpp"

namespace hem::detail::io {

// These tell the formats apart by content.

// safetensors, .npz or PyTorch's. Members of a .npz that are not wanted are skipped unread.
Archive read_archive(const std::filesystem::path& path, const NameFilter& wanted = {});
// .npy or IDX.
Array read_array(const std::filesystem::path& path);

}  // namespace hem::detail::io

#pragma once

#include <filesystem>

#include "io/src/archive.hpp"

namespace hem::detail::io {

// Whether the file starts as one that `read_archive` reads, surely enough to tell it from raw pixels and text. Throws
// for a Git LFS pointer.
bool is_archive(const std::filesystem::path& path);
// Reads a safetensors file, a .npz or a file of torch.save. Members of a .npz that are not wanted are skipped unread.
Archive read_archive(const std::filesystem::path& path, const NameFilter& wanted = {});
// Reads a .npy or an IDX file.
Array read_array(const std::filesystem::path& path);

}  // namespace hem::detail::io

#pragma once

#include <filesystem>

#include "framework/src/array.hpp"

namespace hem::detail::io {

// Reads an IDX file, gzipped or not. Signed bytes and shorts widen to Int32.
Array read_idx(const std::filesystem::path& path);

}  // namespace hem::detail::io

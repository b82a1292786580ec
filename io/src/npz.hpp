#pragma once

#include "io/src/archive.hpp"
#include "io/src/zip.hpp"

namespace hem::detail::io {

// The comments on members that let hem read back what NumPy has no type for. A BFloat16 array is stored as float32, and
// the metadata as one string of JSON.
inline constexpr const char* npz_bfloat16_comment = "hem: bfloat16";
inline constexpr const char* npz_metadata_comment = "hem: metadata";

// Each member NAME.npy becomes the array NAME. Members that hold anything but numbers that hem can represent are
// passed over, and listed in the metadata under "skipped".
Archive read_npz(ZipFile& zip, const NameFilter& wanted = {});
// The arrays may have any strides and device.
void write_npz(const Archive& archive, const std::filesystem::path& path);

}  // namespace hem::detail::io

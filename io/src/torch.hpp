#pragma once

// The files of torch.save. The arrays that are read keep their strides, and share storage where PyTorch's did. Parts
// that hold other tensors, or NumPy arrays, are listed in the metadata under "skipped".

#include "io/src/archive.hpp"
#include "io/src/zip.hpp"

namespace hem::detail::io {

// The member FOLDER/data.pkl that marks such a file, or nullptr.
const ZipMember* find_torch_pickle(const ZipFile& zip);
Archive read_torch(ZipFile& zip, const ZipMember& pickle);
// The container from before PyTorch 1.6.
Archive read_legacy_torch(const std::filesystem::path& path);

// The member of FOLDER in which hem keeps the metadata, as JSON. PyTorch does not look at it.
inline constexpr const char* torch_metadata_member = "hem_metadata.json";
// Writes one dict of tensors. The arrays may have any strides and device.
void write_torch(const Archive& archive, const std::filesystem::path& path);

}  // namespace hem::detail::io

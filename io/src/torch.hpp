#pragma once

#include "io/src/archive.hpp"
#include "io/src/zip.hpp"

namespace hem::detail::io {

// The member FOLDER/data.pkl that marks a file of torch.save, or nullptr.
const ZipMember* find_torch_pickle(const ZipFile& zip);
// The arrays keep their strides, and share storage where PyTorch's did.
Archive read_torch(ZipFile& zip, const ZipMember& pickle);

}  // namespace hem::detail::io

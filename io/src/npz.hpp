#pragma once

#include "io/src/archive.hpp"
#include "io/src/zip.hpp"

namespace hem::detail::io {

// Each member NAME.npy becomes the array NAME. Members that hold anything but numbers that hem can represent are
// passed over, and listed in the metadata under "skipped".
Archive read_npz(ZipFile& zip, const NameFilter& wanted = {});

}  // namespace hem::detail::io

// A .npz file is a zip archive with one .npy file for each array, stored or deflated. The members are read in the order
// of the zip's directory, each straight into its array.

#include "io/src/npz.hpp"

#include <algorithm>

#include "io/src/npy.hpp"

namespace hem::detail::io {
namespace {

constexpr std::string_view extension = ".npy";

bool is_array(const ZipMember& member) {
  return member.name.ends_with(extension) && !member.name.starts_with("__MACOSX/");
}

}  // namespace

Archive read_npz(ZipFile& zip, const NameFilter& wanted) {
  require_of(zip.path(), zip.members().empty() || std::ranges::any_of(zip.members(), is_array),
             "a zip archive with neither .npy members nor PyTorch's data.pkl; if the weights are inside, unpack it");
  Archive archive;
  archive.arrays.reserve(zip.members().size());
  const auto skip = [&](const std::string& name) {
    std::string& names = archive.metadata["skipped"];
    names += names.empty() ? name : ", " + name;
  };
  for (const ZipMember& member : zip.members()) {
    if (!is_array(member)) {
      skip(member.name);
      continue;
    }
    const std::string name = member.name.substr(0, member.name.size() - extension.size());
    if (wanted && !wanted(name)) {
      skip(name);
      continue;
    }
    const ByteStream stream = zip.open(member);
    const NpyHeader header = read_npy_header(stream);
    if (header.type) {
      archive.arrays.emplace_back(name, read_npy_data(stream, header));
    } else {
      // An unknown dtype may be a known one whose name was damaged. Reading the member to its end checks the CRC, which
      // tells the two apart.
      stream.read(nullptr, stream.size - header.bytes);
      skip(name);
    }
  }
  return archive;
}

}  // namespace hem::detail::io

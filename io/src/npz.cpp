// A .npz file is a zip archive with one .npy file for each array, stored or deflated. The members are read in the order
// of the zip's directory, each straight into its array. npz.hpp says what hem's own files add.

#include "io/src/npz.hpp"

#include <algorithm>

#include "io/src/npy.hpp"

namespace hem::detail::io {
namespace {

constexpr std::string_view extension = ".npy";

bool is_array(const ZipMember& member) {
  return member.name.ends_with(extension) && !member.name.starts_with("__MACOSX/");
}

Array upper_halves(const Array& floats) {
  const Array halves = Array::empty(floats.shape, DType::BFloat16, Device::cpu(), floats.layout());
  const auto* const bits = floats.data<std::uint32_t>();
  std::transform(bits, bits + floats.numel(), halves.data<std::uint16_t>(),
                 [](std::uint32_t value) { return value >> 16; });
  return halves;
}

Metadata read_metadata(const ByteStream& stream, const NpyHeader& header) {
  std::string json(stream.size - header.bytes, '\0');
  stream.read(json.data(), std::ssize(json));
  return with_error_prefix(stream.place, [&] { return strings_from_json(json); });
}

}  // namespace

Archive read_npz(ZipFile& zip, const NameFilter& wanted) {
  require_of(zip.path(), zip.members().empty() || std::ranges::any_of(zip.members(), is_array),
             "a zip archive with neither .npy members nor PyTorch's data.pkl; if the weights are inside, unpack it");
  Archive archive;
  archive.arrays.reserve(zip.members().size());
  for (const ZipMember& member : zip.members()) {
    if (!is_array(member)) {
      archive.note_skipped(member.name);
      continue;
    }
    const std::string name = member.name.substr(0, member.name.size() - extension.size());
    if (wanted && !wanted(name) && name != metadata_name) {
      archive.note_skipped(name);
      continue;
    }
    const ByteStream stream = zip.open(member);
    const NpyHeader header = read_npy_header(stream);
    if (header.type) {
      const Array array = read_npy_data(stream, header);
      const bool was_widened = member.comment == npz_bfloat16_comment && array.dtype == DType::Float32;
      archive.arrays.emplace_back(name, was_widened ? upper_halves(array) : array);
    } else if (name == metadata_name && member.comment == npz_metadata_comment) {
      archive.metadata.merge(read_metadata(stream, header));
    } else {
      // An unknown dtype may be a known one whose name was damaged. Reading the member to its end checks the CRC, which
      // tells the two apart.
      stream.read(nullptr, stream.size - header.bytes);
      archive.note_skipped(name);
    }
  }
  return archive;
}

}  // namespace hem::detail::io

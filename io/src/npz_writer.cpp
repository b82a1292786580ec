#include <algorithm>

#include "io/src/npy.hpp"
#include "io/src/npz.hpp"
#include "io/src/zip_writer.hpp"

namespace hem::detail::io {
namespace {

// Unlike a conversion, this keeps every bit of a NaN.
Array widened(const Array& halves) {
  const Array floats = Array::empty(halves.shape, DType::Float32);
  const auto* const bits = halves.data<std::uint16_t>();
  std::transform(bits, bits + halves.numel(), floats.data<std::uint32_t>(),
                 [](std::uint32_t value) { return value << 16; });
  return floats;
}

}  // namespace

void write_npz(const Archive& archive, const std::filesystem::path& path) {
  ZipWriter zip(path);
  if (!archive.metadata.empty()) {
    const std::string json = to_json(archive.metadata);
    zip.add(text(metadata_name, ".npy"), {make_npy_header(text("|S", json.size()), {}), json}, npz_metadata_comment);
  }
  for (const auto& [name, array] : archive.arrays) {
    const bool is_widened = array.dtype == DType::BFloat16;
    const Array rows = is_widened ? widened(rows_on_cpu(array)) : rows_on_cpu(array);
    zip.add(name + ".npy", {make_npy_header(npy_descr(rows.dtype), rows.shape), bytes_of(rows)},
            is_widened ? npz_bfloat16_comment : nullptr);
  }
  zip.commit();
}

}  // namespace hem::detail::io

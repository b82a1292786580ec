// Writes what torch.save would for a dict of contiguous tensors, in the part of pickle's protocol 2 that
// torch.load(weights_only=True) accepts. torch.cpp describes the container, and pickle.cpp names the opcodes.

#include <algorithm>

#include "io/src/torch.hpp"
#include "io/src/torch_tensor.hpp"
#include "io/src/zip_writer.hpp"

namespace hem::detail::io {
namespace {

std::string pickled_text(std::string_view value) { return text('X', little_endian(value.size(), 4), value); }
std::string pickled_integer(int64_t value) { return "\x8a\x08" + little_endian(value, 8); }
std::string pickled_global(std::string_view module, std::string_view name) {
  return text('c', module, '\n', name, '\n');
}
std::string pickled_tuple(std::string_view elements) { return text('(', elements, 't'); }
std::string pickled_call(std::string_view callable, std::string_view arguments) {
  return text(callable, pickled_tuple(arguments), 'R');
}

std::string pickled_sizes(const Shape& sizes) {
  std::string elements;
  for (const int64_t size : sizes) elements += pickled_integer(size);
  return pickled_tuple(elements);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  for (int64_t axis = shape.rank() - 1, step = 1; axis >= 0; step *= shape[axis--]) strides[axis] = step;
  return strides;
}

std::string pickled_tensor(const Array& array, std::size_t key) {
  const auto* const row =
      std::ranges::find(torch_types, array.dtype, [](const NamedType& named) { return named.type.dtype; });
  if (row == torch_types.end()) unhandled("DType", array.dtype);
  const std::string storage =
      pickled_tuple(pickled_text("storage") + pickled_global("torch", row->name) + pickled_text(text(key)) +
                    pickled_text("cpu") + pickled_integer(array.numel())) +
      'Q';
  const std::string requires_no_grad = "\x89";
  const std::string no_hooks = pickled_call(pickled_global("collections", "OrderedDict"), "");
  return pickled_call(pickled_global("torch._utils", "_rebuild_tensor_v2"),
                      storage + pickled_integer(0) + pickled_sizes(array.shape) +
                          pickled_sizes(row_major_strides(array.shape)) + requires_no_grad + no_hooks);
}

std::string pickled_dict(const Archive& archive) {
  std::string pickle = "\x80\2}(";
  for (std::size_t key = 0; const auto& [name, array] : archive.arrays)
    pickle += pickled_text(name) + pickled_tensor(array, key++);
  return pickle + "u.";
}

}  // namespace

void write_torch(const Archive& archive, const std::filesystem::path& path) {
  const std::string folder = "archive/";
  ZipWriter zip(path);
  zip.add(folder + "data.pkl", {pickled_dict(archive)});
  zip.add(folder + "byteorder", {"little"});
  for (std::size_t key = 0; const auto& [name, array] : archive.arrays)
    zip.add(text(folder, "data/", key++), {bytes_of(rows_on_cpu(array))});
  if (!archive.metadata.empty()) zip.add(folder + torch_metadata_member, {to_json(archive.metadata)});
  zip.add(folder + "version", {"3\n"});
  zip.commit();
}

}  // namespace hem::detail::io

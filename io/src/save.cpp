// The public functions that write files. They are apart from StateDict and from `load`, so that a program links only
// what it calls. The writers work on Arrays.

#include "io/src/save.hpp"

#include <strings.h>

#include "autograd/src/tensor_impl.hpp"
#include "io/src/npy.hpp"
#include "io/src/npz.hpp"
#include "io/src/safetensors.hpp"
#include "io/src/torch.hpp"

namespace hem {
namespace detail::io {
namespace {

Archive writable_archive(const StateDict& state) {
  Archive archive{.arrays = {}, .metadata = state.metadata};
  for (const auto& [name, tensor] : state) {
    require(tensor.defined(), Quoted{name}, " is an undefined tensor");
    require(name != metadata_name, "the name ", metadata_name, " is reserved");
    require(is_utf8(name), "the name ", Quoted{name}, " is not valid UTF-8");
    archive.arrays.emplace_back(name, array_of(tensor));
  }
  for (const auto& [key, value] : state.metadata)
    require(is_utf8(key) && is_utf8(value), "the metadata ", Quoted{key}, " is not valid UTF-8");
  return archive;
}

// A zip archive always has checksums.
void save_by_name(const StateDict& state, const std::filesystem::path& path, bool with_checksum) {
  const auto is_named = [&](const char* extension) { return strcasecmp(path.extension().c_str(), extension) == 0; };
  require_of(path, !is_named(".onnx"),
             "cannot write: ONNX holds a model's graph, and these are only weights; call hem::onnx::save(model, "
             "example, path), or give them to the same model in PyTorch and call torch.onnx.export");
  const Archive archive = with_error_prefix(path.string() + ": cannot write", [&] { return writable_archive(state); });
  if (is_named(".pt") || is_named(".pth")) return write_torch(archive, path);
  if (is_named(".npz")) return write_npz(archive, path);
  write_safetensors(archive, path, with_checksum);
}

}  // namespace

void save_with_checksum(const StateDict& state, const std::filesystem::path& path) { save_by_name(state, path, true); }

}  // namespace detail::io

void save(const StateDict& state, const std::filesystem::path& path) { detail::io::save_by_name(state, path, false); }

void save_tensor(const Tensor& tensor, const std::filesystem::path& path) {
  detail::io::require_of(path, tensor.defined(), "cannot write: the tensor is undefined");
  detail::io::write_npy(detail::array_of(tensor), path);
}

}  // namespace hem

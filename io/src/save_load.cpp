// The public functions that read and write files. They are apart from StateDict so that a program that only uses the
// class links no parser. The parsers work on Arrays, which become Tensors here.

#include <hem/state_dict.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "io/src/formats.hpp"
#include "io/src/npy.hpp"
#include "io/src/safetensors.hpp"

namespace hem {

void save(const StateDict& state, const std::filesystem::path& path) {
  detail::io::Archive archive{.arrays = {}, .metadata = state.metadata};
  for (const auto& [name, tensor] : state) {
    detail::require(tensor.defined(), path.string(), ": cannot write: \"", name, "\" is an undefined tensor");
    archive.arrays.emplace_back(name, detail::array_of(tensor));
  }
  detail::io::write_safetensors(archive, path);
}

StateDict load(const std::filesystem::path& path) {
  detail::io::Archive archive = detail::io::read_archive(path);
  StateDict state;
  for (const auto& [name, array] : archive.arrays) state[name] = detail::wrap(array);
  state.metadata = std::move(archive.metadata);
  return state;
}

Tensor load_tensor(const std::filesystem::path& path) { return detail::wrap(detail::io::read_array(path)); }

void save_tensor(const Tensor& tensor, const std::filesystem::path& path) {
  detail::io::require_of(path, tensor.defined(), "cannot write: the tensor is undefined");
  detail::io::write_npy(detail::array_of(tensor), path);
}

}  // namespace hem

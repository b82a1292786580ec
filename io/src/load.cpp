// The public functions that read files. They are apart from StateDict so that a program that only uses the class links
// no parser. The parsers work on Arrays, which become Tensors here.

#include <hem/state_dict.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "io/src/formats.hpp"

namespace hem {

StateDict load(const std::filesystem::path& path) {
  detail::io::Archive archive = detail::io::read_archive(path);
  StateDict state;
  for (const auto& [name, array] : archive.arrays) state[name] = detail::wrap(array);
  state.metadata = std::move(archive.metadata);
  return state;
}

Tensor load_tensor(const std::filesystem::path& path) { return detail::wrap(detail::io::read_array(path)); }

}  // namespace hem

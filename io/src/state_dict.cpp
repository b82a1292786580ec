#include <hem/state_dict.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "io/src/formats.hpp"
#include "io/src/npy.hpp"
#include "io/src/safetensors.hpp"

namespace hem {

StateDict::StateDict(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) (*this)[name] = tensor;
}

StateDict::StateDict(const StateDict& other) : metadata(other.metadata) {
  for (const auto& [name, tensor] : other) (*this)[name] = tensor;
}

StateDict& StateDict::operator=(StateDict other) {
  metadata.swap(other.metadata);
  entries_.swap(other.entries_);
  index_.swap(other.index_);
  return *this;
}

Tensor& StateDict::operator[](const std::string& name) {
  auto found = index_.find(name);
  if (found == index_.end()) found = index_.emplace(name, entries_.emplace(entries_.end(), name, Tensor())).first;
  return found->second->second;
}

const Tensor& StateDict::at(const std::string& name) const {
  const auto found = index_.find(name);
  detail::require(found != index_.end(), "the state dict has no \"", name, "\" among its ", size(), " entries");
  return found->second->second;
}

bool StateDict::erase(const std::string& name) {
  const auto found = index_.find(name);
  if (found == index_.end()) return false;
  entries_.erase(found->second);
  index_.erase(found);
  return true;
}

StateDict StateDict::clone() const {
  StateDict result = *this;
  for (auto& [name, tensor] : result.entries_) {
    if (tensor.defined()) tensor = tensor.detach().clone();
  }
  return result;
}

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

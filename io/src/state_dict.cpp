#include <hem/state_dict.hpp>

#include "framework/src/check.hpp"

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

const Tensor& StateDict::at(const std::string& name) const& {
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

}  // namespace hem

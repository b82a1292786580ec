#pragma once

#include <filesystem>
#include <hem/tensor.hpp>
#include <list>
#include <map>
#include <string>
#include <utility>

namespace hem {

/// Named tensors in the order of insertion, and text that travels with them.
class StateDict {
 public:
  using Entry = std::pair<const std::string, Tensor>;

  /// Copies share the tensors; see `clone`.
  StateDict() = default;
  StateDict(std::initializer_list<Entry> entries);
  StateDict(const StateDict& other);
  StateDict(StateDict&&) = default;
  StateDict& operator=(StateDict other);
  ~StateDict() = default;

  /// Appends an undefined tensor if the name is new. References stay valid until their entry is erased.
  Tensor& operator[](const std::string& name);
  /// Throws if the name is absent.
  const Tensor& at(const std::string& name) const&;
  Tensor at(const std::string& name) const&& { return at(name); }
  /// Looks among the tensors, not the metadata.
  bool contains(const std::string& name) const { return index_.contains(name); }
  /// Whether there was such an entry.
  bool erase(const std::string& name);

  /// These cover the tensors, not the metadata. Iteration gives (name, tensor) pairs.
  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  /// A snapshot: copies of the elements, which further training leaves alone.
  StateDict clone() const;

  /// Saved and loaded in every format; in safetensors it is `__metadata__`.
  std::map<std::string, std::string> metadata;

 private:
  std::list<Entry> entries_;
  std::map<std::string, std::list<Entry>::iterator> index_;
};

/// Writes a file for `torch.load` if the name ends in .pt or .pth, one for `numpy.load` if in .npz, and otherwise
/// safetensors; .onnx is refused. If that fails, what was at the path stays whole.
void save(const StateDict& state, const std::filesystem::path& path);
/// Reads a safetensors file, a .npz or a file of `torch.save` onto the CPU, telling them apart by content. Nothing in
/// the file is ever run. Nested dicts and modules give dotted names, and integer dtypes that hem lacks are widened.
/// Arrays that it passes over are listed in the metadata, under "skipped".
StateDict load(const std::filesystem::path& path);
/// Writes a .npy file, as safely as `save`. NumPy has no BFloat16.
void save_tensor(const Tensor& tensor, const std::filesystem::path& path);
/// Reads a .npy file, or an IDX file, gzipped or not, onto the CPU.
Tensor load_tensor(const std::filesystem::path& path);

}  // namespace hem

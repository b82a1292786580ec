#include "io/src/torch_storages.hpp"

#include <algorithm>
#include <unordered_map>

namespace hem::detail::io {
namespace {

class Storages {
 public:
  explicit Storages(const TorchStorageSource& source) : source_(source) {}

  // Checks what a tensor says of its storage, and reads nothing.
  void check_and_add(const TorchTensor& tensor) {
    const Quoted key{tensor.storage_key};
    const std::optional<int64_t> size = source_.size(tensor.storage_key);
    if (!size) fail("its storage ", key, " is missing");
    require(*size == tensor.storage_bytes, "its storage ", key, " has ", *size, " bytes, not ", tensor.storage_bytes);
    if (tensor.shape.numel() == 0) return;
    const auto [entry, is_new] = entries_.try_emplace(tensor.storage_key, Entry{tensor.type, nullptr});
    require(entry->second.type == tensor.type, "its storage ", key, " is also used with another dtype");
    if (is_new) bytes_ += *size;
  }

  int64_t bytes() const { return bytes_; }

  Array view(const TorchTensor& tensor) {
    if (tensor.shape.numel() == 0) return Array::empty(tensor.shape, tensor.type.dtype);
    std::shared_ptr<Storage>& storage = entries_.at(tensor.storage_key).storage;
    if (storage == nullptr) storage = read(source_.open(tensor.storage_key), tensor.type);
    Array array{.storage = storage,
                .offset = tensor.offset,
                .shape = tensor.shape,
                .strides = tensor.strides,
                .dtype = tensor.type.dtype};
    // The check that the view lies inside its storage says nothing of the stride of an axis of size 1. Strides are
    // capped so that a huge one cannot overflow a later product.
    for (int64_t axis = 0; axis < array.rank(); ++axis)
      array.strides[axis] = std::min(array.strides[axis], tensor.storage_bytes);
    return array;
  }

 private:
  struct Entry {
    StoredType type;
    std::shared_ptr<Storage> storage;
  };

  std::shared_ptr<Storage> read(const ByteStream& stream, StoredType type) const {
    const Array array =
        with_error_prefix(stream.place, [&] { return Array::empty({stream.size / type.size}, type.dtype); });
    stream.read(array.data(), array.numel() * type.size);
    std::array<std::byte, 8> rest{};  // the end of the stream, which lets it check its CRC
    stream.read(rest.data(), stream.size % type.size);
    with_error_prefix(stream.place, [&] { decode_elements(array, type, source_.order); });
    return array.storage;
  }

  const TorchStorageSource& source_;
  std::unordered_map<std::string, Entry> entries_;
  int64_t bytes_ = 0;
};

// With zero strides or many views of one storage, a small file can describe huge tensors. Loading them is cheap, but
// copying or saving them is not, so their total size is limited in proportion to the stored bytes.
void check_total_size(const std::deque<TorchTensor>& tensors, int64_t stored_bytes) {
  const int64_t limit = (int64_t{1} << 28) + 256 * stored_bytes;
  int64_t total = 0;
  for (const TorchTensor& tensor : tensors) {
    total += tensor.shape.numel() * tensor.type.size;
    require(total <= limit, "oversized: with ", Quoted{tensor.name}, " of shape ", tensor.shape, " the tensors spread ",
            stored_bytes, " stored bytes over ", total, ", and the limit is ", limit);
  }
}

}  // namespace

Archive read_torch_storages(const std::filesystem::path& path, TorchContents contents,
                            const TorchStorageSource& source) {
  std::deque<TorchTensor>& tensors = contents.tensors;
  Storages storages(source);
  for (const TorchTensor& tensor : tensors) {
    try {
      storages.check_and_add(tensor);
    } catch (const Error& error) {
      require_of(path, false, "at ", Quoted{tensor.name}, ": ", error.what());
    }
  }
  with_error_prefix(path, [&] { check_total_size(tensors, storages.bytes()); });

  Archive archive;
  archive.arrays.reserve(tensors.size());
  for (; !tensors.empty(); tensors.pop_front())
    archive.arrays.emplace_back(tensors.front().name, storages.view(tensors.front()));
  for (const std::string& name : contents.skipped) archive.note_skipped(name);
  return archive;
}

}  // namespace hem::detail::io

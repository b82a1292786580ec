// A file of torch.save is a zip archive with one folder. Its member data.pkl is a pickle of the saved object, in which
// each tensor is a view (an offset, a shape and strides) of a storage with a key. The member data/KEY holds that
// storage's raw elements, and the optional member byteorder says how they are stored. The reader finds the tensors in
// the pickle (see torch_tensors.cpp) and checks them all against the zip's directory. Only then does it read the
// storages, each once, and make the arrays as views of them.

#include "io/src/torch.hpp"

#include <algorithm>
#include <unordered_map>

#include "io/src/torch_tensors.hpp"

namespace hem::detail::io {
namespace {

constexpr std::string_view pickle_name = "data.pkl";

std::deque<TorchTensor> read_descriptions(ZipFile& zip, const ZipMember& pickle) {
  require_of(zip.path(), pickle.size <= max_pickle_bytes, "oversized: the pickle has ", pickle.size,
             " bytes, and the limit is ", max_pickle_bytes);
  std::string bytes = zip.read(pickle);
  return with_error_prefix(zip.path(), [&] { return find_torch_tensors(Pickle(std::move(bytes))); });
}

std::endian read_byte_order(ZipFile& zip, const std::string& folder) {
  const ZipMember* const member = zip.find(folder + "byteorder");
  if (member == nullptr) return std::endian::little;
  const std::string order = member->size <= 6 ? zip.read(*member) : "";
  require_of(zip.path(), order == "little" || order == "big", "its byteorder is neither \"little\" nor \"big\"");
  return order == "big" ? std::endian::big : std::endian::little;
}

// The storages of one file, each read once.
class Storages {
 public:
  Storages(ZipFile& zip, const std::string& folder)
      : zip_(zip), prefix_(folder + "data/"), order_(read_byte_order(zip, folder)) {}

  // Checks what a tensor says of its storage, and reads nothing.
  void check_and_add(const TorchTensor& tensor) {
    const std::string name = prefix_ + tensor.storage_key;
    const ZipMember* const member = zip_.find(name);
    if (member == nullptr) fail("its storage ", Quoted{name}, " is missing");
    require(member->size == tensor.storage_bytes, "its storage ", Quoted{name}, " has ", member->size, " bytes, not ",
            tensor.storage_bytes);
    if (tensor.shape.numel() == 0) return;
    const auto [entry, is_new] = entries_.try_emplace(member, Entry{tensor.type, nullptr});
    require(entry->second.type == tensor.type, "its storage ", Quoted{name}, " is also used with another dtype");
    if (is_new) bytes_ += member->size;
  }

  int64_t bytes() const { return bytes_; }

  Array view(const TorchTensor& tensor) {
    if (tensor.shape.numel() == 0) return Array::empty(tensor.shape, tensor.type.dtype);
    const ZipMember* const member = zip_.find(prefix_ + tensor.storage_key);
    std::shared_ptr<Storage>& storage = entries_.at(member).storage;
    if (storage == nullptr) storage = read(*member, tensor.type);
    Array array{.storage = storage,
                .offset = tensor.offset,
                .shape = tensor.shape,
                .strides = tensor.strides,
                .dtype = tensor.type.dtype};
    // The check that the view lies inside its storage says nothing of the stride of an axis of size 1. Strides are
    // capped so that a huge one cannot overflow a later product.
    for (int64_t axis = 0; axis < array.rank(); ++axis)
      array.strides[axis] = std::min(array.strides[axis], member->size);
    return array;
  }

 private:
  struct Entry {
    StoredType type;
    std::shared_ptr<Storage> storage;
  };

  std::shared_ptr<Storage> read(const ZipMember& member, StoredType type) {
    const ByteStream stream = zip_.open(member);
    const Array array =
        with_error_prefix(stream.place, [&] { return Array::empty({member.size / type.size}, type.dtype); });
    stream.read(array.data(), array.numel() * type.size);
    stream.read(nullptr, member.size % type.size);
    with_error_prefix(stream.place, [&] { decode_elements(array, type, order_); });
    return array.storage;
  }

  ZipFile& zip_;
  std::string prefix_;
  std::endian order_;
  std::unordered_map<const ZipMember*, Entry> entries_;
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

const ZipMember* find_torch_pickle(const ZipFile& zip) {
  const auto found = std::ranges::find_if(zip.members(), [](const ZipMember& member) {
    return std::string_view(member.name).substr(member.name.find('/') + 1) == pickle_name;
  });
  return found == zip.members().end() ? nullptr : &*found;
}

Archive read_torch(ZipFile& zip, const ZipMember& pickle) {
  const std::string folder = pickle.name.substr(0, pickle.name.size() - pickle_name.size());
  require_of(zip.path(), zip.find(folder + "constants.pkl") == nullptr,
             "a TorchScript program; export its weights with torch.save(torch.jit.load(path).state_dict(), new_path)");
  std::deque<TorchTensor> tensors = read_descriptions(zip, pickle);
  Storages storages(zip, folder);
  for (const TorchTensor& tensor : tensors) {
    try {
      storages.check_and_add(tensor);
    } catch (const Error& error) {
      require_of(zip.path(), false, "at ", Quoted{tensor.name}, ": ", error.what());
    }
  }
  with_error_prefix(zip.path(), [&] { check_total_size(tensors, storages.bytes()); });

  Archive archive;
  archive.arrays.reserve(tensors.size());
  for (; !tensors.empty(); tensors.pop_front())
    archive.arrays.emplace_back(tensors.front().name, storages.view(tensors.front()));
  return archive;
}

}  // namespace hem::detail::io

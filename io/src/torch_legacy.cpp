// Before PyTorch 1.6, torch.save wrote five pickles end to end: a magic number, a version, a description of the
// machine, the saved object, and a list of the storages' keys. The storages follow in that order, each after its number
// of elements in eight bytes. All is little-endian, and there is no checksum.

#include <unordered_map>

#include "io/src/pickle_items.hpp"
#include "io/src/torch.hpp"
#include "io/src/torch_storages.hpp"

namespace hem::detail::io {
namespace {

struct Extent {
  int64_t offset;
  int64_t bytes;
};

class LegacyFile {
 public:
  explicit LegacyFile(const std::filesystem::path& path) : file_(path) {}

  TorchContents read_descriptions() {
    next_pickle();
    const Pickle version = next_pickle();
    require(version.integer(version.root()) == 1001, "its container has the unknown version ",
            version.integer(version.root()));
    next_pickle();
    const Pickle saved = next_pickle();
    TorchContents contents = find_torch_tensors(saved);
    find_storages(saved, next_pickle());
    // Such as what a second torch.save has written to the same open file.
    if (position_ < file_.size()) contents.skipped.push_back(text("the last ", file_.size() - position_, " bytes"));
    return contents;
  }

  TorchStorageSource storages() {
    return {
        .size =
            [this](const std::string& key) {
              const auto found = extents_.find(key);
              return found == extents_.end() ? std::nullopt : std::optional(found->second.bytes);
            },
        .open =
            [this](const std::string& key) { return file_.stream(extents_.at(key).offset, extents_.at(key).bytes); },
        .order = std::endian::little};
  }

 private:
  Pickle next_pickle() {
    Pickle pickle(file_.stream(position_, file_.size() - position_));
    position_ += pickle.size();
    return pickle;
  }

  void find_storages(const Pickle& saved, const Pickle& keys) {
    std::unordered_map<std::string_view, TorchStorage> described;
    for (const Pickle::Value value : saved.persistent()) {
      if (!is_torch_storage(saved, value)) continue;
      const TorchStorage storage = describe_torch_storage(saved, value);
      described.emplace(storage.key, storage);
    }
    for (const PickleItem& item : items_of(keys, keys.root())) {
      const std::string_view key = keys.string(item.value);
      const auto found = described.find(key);
      require(found != described.end(), "nothing uses the storage ", Quoted{key});
      const TorchStorage& storage = found->second;
      int64_t count = 0;
      const int64_t start = position_ + int64_t{sizeof count};
      require(storage.bytes <= file_.size() - start, "truncated: the storage at byte ", start, " has ", storage.bytes,
              " bytes, and the file has ", file_.size());
      file_.read(&count, position_, sizeof count);
      require(count == storage.bytes / storage.element_size, "damaged: the storage at byte ", start, " has ", count,
              " elements, not ", storage.bytes / storage.element_size);
      extents_.emplace(key, Extent{start, storage.bytes});
      position_ = start + storage.bytes;
    }
  }

  InputFile file_;
  int64_t position_ = 0;
  std::unordered_map<std::string, Extent> extents_;
};

}  // namespace

Archive read_legacy_torch(const std::filesystem::path& path) {
  LegacyFile file(path);
  TorchContents contents = with_error_prefix(path, [&] { return file.read_descriptions(); });
  return read_torch_storages(path, std::move(contents), file.storages());
}

}  // namespace hem::detail::io

// A file of torch.save is a zip archive with one folder. Its member data.pkl is a pickle of the saved object, in which
// each tensor is a view (an offset, a shape and strides) of a storage with a key. The member data/KEY holds that
// storage's raw elements, and the optional member byteorder says how they are stored.

#include "io/src/torch.hpp"

#include <algorithm>

#include "io/src/torch_storages.hpp"

namespace hem::detail::io {
namespace {

constexpr std::string_view pickle_name = "data.pkl";

TorchContents read_descriptions(ZipFile& zip, const ZipMember& pickle) {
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

TorchStorageSource storages_in(ZipFile& zip, const std::string& folder) {
  const auto find = [&zip, prefix = folder + "data/"](const std::string& key) { return zip.find(prefix + key); };
  return {.size =
              [find](const std::string& key) {
                return find(key) == nullptr ? std::nullopt : std::optional(find(key)->size);
              },
          .open = [find, &zip](const std::string& key) { return zip.open(*find(key)); },
          .order = read_byte_order(zip, folder)};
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
  Archive archive = read_torch_storages(zip.path(), read_descriptions(zip, pickle), storages_in(zip, folder));
  if (const ZipMember* const member = zip.find(folder + torch_metadata_member)) {
    const std::string json = zip.read(*member);
    archive.metadata.merge(with_error_prefix(zip.path(), [&] { return strings_from_json(json); }));
  }
  return archive;
}

}  // namespace hem::detail::io

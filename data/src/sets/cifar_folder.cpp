// Finds CIFAR's batches in a folder, or in the subfolder that the official archive unpacks to. CIFAR-10 has
// data_batch_1.bin and so on for training, and test_batch.bin; CIFAR-100 has train.bin and test.bin. The Python
// version's files, which have no extension, are found too, so that the reader can say that it needs the binary version.

#include <algorithm>
#include <functional>

#include "data/src/sets/layouts.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;

std::string batch_name(const fs::path& file) {
  const std::string name = lower_case(file.filename().string());
  return name.ends_with(".bin") ? name.substr(0, name.size() - 4) : name;
}

bool is_numbered(const fs::path& file) {
  constexpr std::string_view prefix = "data_batch_";
  const std::string name = batch_name(file);
  return name.starts_with(prefix) && std::all_of(name.begin() + prefix.size(), name.end(), is_digit);
}

Paths batches_in(const fs::path& folder) {
  Paths files = list_folder(folder).files;
  std::erase_if(files, [](const fs::path& file) {
    const std::string name = batch_name(file);
    return !is_numbered(file) && name != "test_batch" && name != "train" && name != "test";
  });
  // The binary version wins where both were unpacked.
  if (std::ranges::any_of(files, &fs::path::has_extension)) std::erase_if(files, std::not_fn(&fs::path::has_extension));
  return files;
}

// The folder's own batches, or else those of the archive that was unpacked in it.
Paths all_batches(const fs::path& root) {
  if (Paths own = batches_in(root); !own.empty()) return own;
  for (const auto& [ten, hundred] :
       {std::pair("cifar-10-batches-bin", "cifar-100-binary"), std::pair("cifar-10-batches-py", "cifar-100-python")}) {
    const bool has_ten = is_folder(root / ten), has_hundred = is_folder(root / hundred);
    io::require_of(root, !has_ten || !has_hundred, "it holds both ", ten, " and ", hundred,
                   "; give the path of the one to read");
    if (has_ten || has_hundred) return batches_in(root / (has_ten ? ten : hundred));
  }
  return {};
}

}  // namespace

bool has_cifar_files(const fs::path& folder) { return !all_batches(folder).empty(); }

bool has_cifar_split(const fs::path& folder, const SetOptions& options) {
  const Paths batches = all_batches(folder);
  return !entries_for(batches, options.split).empty() ||
         (options.split == data::Split::Train && std::ranges::any_of(batches, is_numbered));
}

Paths find_cifar_batches(const fs::path& folder, data::Split split) {
  const Paths batches = all_batches(folder);
  const auto count = std::ranges::count_if(batches, is_numbered);
  if (split != data::Split::Train || count == 0) {
    const Paths found = entries_for(batches, split);
    io::require_of(folder, !found.empty(), "there is no ", name_of(split), " split: no CIFAR batch is named for one");
    io::require_of(folder, found.size() == 1, "each of ", names_of(found), " could be the ", name_of(split),
                   " split; give the path of the one to read");
    return found;
  }
  Paths numbered;
  for (int64_t number = 1; number <= count; ++number) {
    const std::string name = "data_batch_" + std::to_string(number);
    const auto found = std::ranges::find(batches, name, batch_name);
    io::require_of(folder, found != batches.end(), name, ".bin is missing among the CIFAR batches");
    numbered.push_back(*found);
  }
  return numbered;
}

}  // namespace hem::detail

// A data set in MNIST's layout is a folder with two IDX files for each split, such as train-images-idx3-ubyte and
// train-labels-idx1-ubyte. They may be gzipped, may have a prefix such as "emnist-digits-", and may lie in a subfolder
// `raw`. They are found by the words of their names, whatever the punctuation and letter case.

#include <algorithm>
#include <hem/state_dict.hpp>

#include "data/src/sets/layouts.hpp"
#include "io/src/file.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using data::Split;
using io::require_of;

// A name's last words are the split, the content, "idx" with the rank, and the element type.
constexpr int64_t name_words = 4;

// The files that are named like IDX images or labels: one list for the folder, and one for its `raw` subfolder if it
// has one.
std::vector<Paths> idx_files(const fs::path& root) {
  std::vector<Paths> found;
  for (const fs::path& folder : {root, root / "raw"}) {
    if (std::error_code ignored; !fs::is_directory(folder, ignored)) continue;
    std::erase_if(found.emplace_back(list_folder(folder).files), [](const fs::path& file) {
      const std::vector<std::string> words = words_of(file);
      return std::ssize(words) < name_words || !words.rbegin()[1].starts_with("idx") ||
             (words.rbegin()[2] != "images" && words.rbegin()[2] != "labels");
    });
  }
  return found;
}

std::vector<std::string> prefix_of(const fs::path& file) {
  const std::vector<std::string> words = words_of(file);
  return {words.begin(), words.end() - name_words};
}

fs::path find_file(const fs::path& root, Split split, const std::string& content) {
  for (Paths& found : idx_files(root)) {
    std::erase_if(found, [&](const fs::path& file) {
      const std::vector<std::string> words = words_of(file);
      return !is_word_for(words.rbegin()[3], split) || words.rbegin()[2] != content;
    });
    if (found.empty()) continue;
    // Several matches are fine if their names have the same words, since an unpacked file often lies beside its .gz.
    for (const fs::path& other : found) {
      require_of(other.parent_path(), words_of(other) == words_of(found.front()), "both ", found.front().filename(),
                 " and ", other.filename(), " could be the ", content, "; put each data set in its own folder");
    }
    return found.front();
  }
  fail(root.string(), ": there is no file named like ", split == Split::Test ? "t10k" : name_of(split), "-", content,
       content == "images" ? "-idx3" : "-idx1", "-ubyte, gzipped or not");
}

}  // namespace

bool has_idx_files(const fs::path& folder) { return !std::ranges::all_of(idx_files(folder), &Paths::empty); }

data::ClassificationSet load_idx_set(const fs::path& folder, Split split) {
  const fs::path image_file = find_file(folder, split, "images");
  const fs::path label_file = find_file(folder, split, "labels");
  require_of(folder, prefix_of(image_file) == prefix_of(label_file), image_file.filename(), " and ",
             label_file.filename(), " are named for different data sets");
  const Tensor images = load_tensor(image_file);
  return make_classification_set(folder, images, text(image_file.filename()), load_tensor(label_file),
                                 text(label_file.filename()));
}

}  // namespace hem::detail

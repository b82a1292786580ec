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
    if (!is_folder(folder)) continue;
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

std::optional<fs::path> find_file(const fs::path& root, Split split, const std::string& content) {
  for (Paths& found : idx_files(root)) {
    std::erase_if(found, [&](const fs::path& file) {
      const std::vector<std::string> words = words_of(file);
      return !is_word_for(words.rbegin()[3], split) || words.rbegin()[2] != content;
    });
    if (found.empty()) continue;
    // Several matches are fine if their names have the same words, since an unpacked file often lies beside its .gz.
    for (const fs::path& other : found) {
      require_of(other.parent_path(), words_of(other) == words_of(found.front()), "both ", found.front().filename(),
                 " and ", other.filename(), " could be the ", content, "; set the ", content, "_array option");
    }
    return found.front();
  }
  return {};
}

fs::path choose_file(const fs::path& root, Split split, const std::string& content, const std::string& given) {
  if (!given.empty()) return root / given;
  if (const std::optional<fs::path> found = find_file(root, split, content)) return *found;
  fail(root.string(), ": there is no file named like ", split == Split::Test ? "t10k" : name_of(split), "-", content,
       content == "images" ? "-idx3" : "-idx1", "-ubyte, gzipped or not; set the ", content, "_array option");
}

}  // namespace

bool has_idx_files(const fs::path& folder) { return !std::ranges::all_of(idx_files(folder), &Paths::empty); }

bool has_idx_split(const fs::path& folder, const SetOptions& options) {
  return !options.images_array.empty() || find_file(folder, options.split, "images");
}

data::ClassificationSet load_idx_set(const fs::path& folder, const SetOptions& options) {
  const fs::path images = choose_file(folder, options.split, "images", options.images_array);
  const fs::path labels = choose_file(folder, options.split, "labels", options.labels_array);
  const bool is_given = !options.images_array.empty() || !options.labels_array.empty();
  require_of(folder, is_given || prefix_of(images) == prefix_of(labels), images.filename(), " and ", labels.filename(),
             " are named for different data sets");
  const NamedArray samples{images.filename().string(), load_tensor(images)};
  return make_classification_set(folder, samples, {labels.filename().string(), load_tensor(labels)}, options);
}

}  // namespace hem::detail

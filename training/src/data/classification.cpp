#include <algorithm>
#include <cctype>
#include <hem/data/classification.hpp>
#include <hem/ops/math.hpp>
#include <hem/state_dict.hpp>

#include "framework/src/io/file.hpp"

namespace hem::data {
namespace {

namespace fs = std::filesystem;
using detail::io::require_of;

// "emnist-digits-test-images.idx3-ubyte.gz" has the words emnist, digits, test, images, idx3 and ubyte.
std::vector<std::string> words_of(const fs::path& file) {
  std::vector<std::string> words(1);
  for (const unsigned char letter : file.filename().string()) {
    if (std::isalnum(letter) != 0) {
      words.back() += static_cast<char>(std::tolower(letter));
    } else {
      words.emplace_back();
    }
  }
  if (words.back() == "gz") words.pop_back();
  return words;
}

bool is_named_for(const fs::path& file, Split split, const std::string& content) {
  const std::vector<std::string> words = words_of(file);
  if (words.size() < 4 || words.front().empty()) return false;
  const auto last = words.rbegin();
  const bool in_split = split == Split::Train ? last[3] == "train" : last[3] == "t10k" || last[3] == "test";
  return in_split && last[2] == content && last[1].starts_with("idx");
}

// The words before the split's, of a file that is named for one.
std::vector<std::string> prefix_of(const fs::path& file) {
  const std::vector<std::string> words = words_of(file);
  return {words.begin(), words.end() - 4};
}

fs::path find_file(const fs::path& root, Split split, const std::string& content) {
  for (const fs::path& folder : {root, root / "raw"}) {
    std::vector<fs::path> found;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::error_code ignored;
      if (is_named_for(entry->path(), split, content) && entry->is_regular_file(ignored))
        found.push_back(entry->path());
    }
    require_of(root, !error || folder != root, "cannot read the folder: ", error.message());
    if (found.empty()) continue;
    // An unpacked file often lies beside its archive.
    std::ranges::sort(found);
    for (const fs::path& other : found) {
      require_of(folder, words_of(other) == words_of(found.front()), "both ", found.front().filename(), " and ",
                 other.filename(), " could be the ", content, "; put each data set in its own folder");
    }
    return found.front();
  }
  detail::fail(root.string(), ": there is no file named like ", split == Split::Train ? "train-" : "t10k-", content,
               content == "images" ? "-idx3" : "-idx1", "-ubyte, gzipped or not");
}

}  // namespace

ClassificationSet load_classification(const fs::path& path, const ClassificationOptions& options) {
  const fs::path image_file = find_file(path, options.split, "images");
  const fs::path label_file = find_file(path, options.split, "labels");
  require_of(path, prefix_of(image_file) == prefix_of(label_file), image_file.filename(), " and ",
             label_file.filename(), " are named for different data sets");
  const Tensor images = load_tensor(image_file);
  const Tensor labels = load_tensor(label_file);
  require_of(image_file, images.dim() == 3, "images must have shape (N, H, W), got ", images.shape());
  require_of(label_file, labels.dim() == 1, "labels must have shape (N), got ", labels.shape());
  require_of(path, images.size(0) == labels.size(0), image_file.filename(), " has ", images.size(0), " images, but ",
             label_file.filename(), " has ", labels.size(0), " labels");
  const Tensor classes = labels.to(DType::Int64);
  require_of(label_file, !(classes != labels).sum().item<bool>(), "labels must be whole numbers");
  return {images.unsqueeze(1), classes};
}

}  // namespace hem::data

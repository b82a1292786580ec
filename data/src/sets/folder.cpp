#include "data/src/sets/folder.hpp"

#include <algorithm>

#include "data/src/text.hpp"

namespace hem::detail {

namespace fs = std::filesystem;
using data::Split;

Listing list_folder(const fs::path& folder) {
  Listing listing;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const bool hidden = name.starts_with('.') || name == "__MACOSX";
    if (std::error_code ignored; !hidden && entry->is_regular_file(ignored)) {
      listing.files.push_back(entry->path());
    } else if (!hidden && entry->is_directory(ignored)) {
      listing.folders.push_back(entry->path());
    } else {
      ++listing.ignored;
    }
  }
  io::require_of(folder, !error, "cannot read the folder: ", error.message());
  std::ranges::sort(listing.files, {}, &fs::path::native);
  std::ranges::sort(listing.folders, {}, &fs::path::native);
  return listing;
}

std::vector<std::string> words_of(const fs::path& path) {
  std::vector<std::string> words(1);
  for (const char letter : lower_case(path.filename().string())) {
    if (is_digit(letter) || (letter >= 'a' && letter <= 'z')) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  if (words.size() > 1 && words.back() == "gz") words.pop_back();
  return words;
}

const char* name_of(Split split) {
  switch (split) {
    case Split::Train:
      return "train";
    case Split::Test:
      return "test";
    case Split::Validation:
      return "val";
  }
  unhandled("Split", split);
}

bool is_word_for(const std::string& word, Split split) {
  if (word == name_of(split)) return true;
  switch (split) {
    case Split::Train:
      return word == "training";
    case Split::Test:
      return word == "t10k" || word == "testing";
    case Split::Validation:
      return word == "valid" || word == "validation";
  }
  unhandled("Split", split);
}

bool is_named_for(const fs::path& path, Split split) {
  return std::ranges::any_of(words_of(path), [&](const std::string& word) { return is_word_for(word, split); });
}

bool is_named_for_a_split(const fs::path& path) {
  return is_named_for(path, Split::Train) || is_named_for(path, Split::Test) || is_named_for(path, Split::Validation);
}

fs::path pick_split(const fs::path& folder, const Paths& entries, Split split, const char* kind) {
  Paths found;
  std::ranges::copy_if(entries, std::back_inserter(found),
                       [&](const fs::path& entry) { return is_named_for(entry, split); });
  io::require_of(folder, !found.empty(), "there is no ", name_of(split), " split: no ", kind, " is named for one");
  io::require_of(folder, found.size() == 1, "both ", found.front().filename(), " and ", found.back().filename(),
                 " could be the ", name_of(split), " split; give the path of the one to read");
  return found.front();
}

}  // namespace hem::detail

#include "data/src/sets/folder.hpp"

#include <algorithm>

#include "data/src/text.hpp"

namespace hem::detail {

namespace fs = std::filesystem;
using data::Split;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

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

NameList names_of(const Paths& entries) {
  NameList names;
  for (const fs::path& entry : entries) names.add(entry.filename().string());
  return names;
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
  return std::ranges::any_of(words_of(path), [&](const std::string& word) {
    const std::string letters = word.substr(0, word.find_last_not_of("0123456789") + 1);
    return is_word_for(letters, split) ||
           (split == Split::Validation && is_one_of(letters, {"dev", "eval", "evaluation"}));
  });
}

bool is_named_for_a_split(const fs::path& path) {
  return is_named_for(path, Split::Train) || is_named_for(path, Split::Test) || is_named_for(path, Split::Validation);
}

Paths entries_for(const Paths& entries, Split split) {
  Paths exact, loose;
  for (const fs::path& entry : entries) {
    const bool is_exact =
        std::ranges::any_of(words_of(entry), [&](const auto& word) { return is_word_for(word, split); });
    if (is_named_for(entry, split)) (is_exact ? exact : loose).push_back(entry);
  }
  return exact.empty() ? loose : exact;
}

fs::path pick_split(const fs::path& folder, const Paths& entries, Split split, const char* kind) {
  const Paths found = entries_for(entries, split);
  const char* const option = given_path({}, split).option;
  io::require_of(folder, !found.empty(), "there is no ", name_of(split), " split: no ", kind,
                 " is named for one among ", names_of(entries), "; set the ", option, " option");
  io::require_of(folder, found.size() == 1, "each of ", names_of(found), " could be the ", name_of(split),
                 " split; set the ", option, " option");
  return found.front();
}

SplitPath given_path(const SetOptions& options, Split split) {
  switch (split) {
    case Split::Train:
      return {options.train_path, "train_path"};
    case Split::Test:
      return {options.test_path, "test_path"};
    case Split::Validation:
      return {options.validation_path, "validation_path"};
  }
  unhandled("Split", split);
}

}  // namespace hem::detail

#pragma once

// How data sets name their files and folders.

#include <string>
#include <vector>

#include "data/src/sets/labelled.hpp"

namespace hem::detail {

using Paths = std::vector<std::filesystem::path>;

// The entries directly inside a folder, each list sorted as strings.
struct Listing {
  Paths files;
  Paths folders;
  int64_t ignored = 0;  // hidden entries, __MACOSX, broken links, pipes and the like
};

bool is_folder(const std::filesystem::path& path);
Listing list_folder(const std::filesystem::path& folder);
NameList names_of(const Paths& entries);

// "EMNIST-test-images.idx3-ubyte.gz" has the words emnist, test, images, idx3 and ubyte.
std::vector<std::string> words_of(const std::filesystem::path& path);

const char* name_of(data::Split split);
// Its name, or a word such as "training" or "t10k".
bool is_word_for(const std::string& word, data::Split split);
// One of its words is that, or else a looser one, such as "eval" or "test1".
bool is_named_for(const std::filesystem::path& path, data::Split split);
bool is_named_for_a_split(const std::filesystem::path& path);
// The entries that are named for the split. Those with a looser word count only where there is no other.
Paths entries_for(const Paths& entries, data::Split split);

// The only one of those. Throws if there is none or more than one; `kind`, such as "CSV file", is for the message.
std::filesystem::path pick_split(const std::filesystem::path& folder, const Paths& entries, data::Split split,
                                 const char* kind);

// The train_path option or its like, and that option's name.
struct SplitPath {
  std::filesystem::path path;
  const char* option;
};
SplitPath given_path(const SetOptions& options, data::Split split);

}  // namespace hem::detail

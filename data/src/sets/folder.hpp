#pragma once

// How data sets name their files and folders.

#include <hem/data/classification.hpp>
#include <string>
#include <vector>

namespace hem::detail {

using Paths = std::vector<std::filesystem::path>;

// The entries directly inside a folder, each list sorted as strings.
struct Listing {
  Paths files;
  Paths folders;
  int64_t ignored = 0;  // hidden entries, __MACOSX, broken links, pipes and the like
};

Listing list_folder(const std::filesystem::path& folder);

// "EMNIST-test-images.idx3-ubyte.gz" has the words emnist, test, images, idx3 and ubyte.
std::vector<std::string> words_of(const std::filesystem::path& path);

const char* name_of(data::Split split);
bool is_word_for(const std::string& word, data::Split split);
bool is_named_for(const std::filesystem::path& path, data::Split split);
bool is_named_for_a_split(const std::filesystem::path& path);

// The entry that is named for the split. Throws if there is none or more than one; `kind`, such as "CSV file", is for
// the message.
std::filesystem::path pick_split(const std::filesystem::path& folder, const Paths& entries, data::Split split,
                                 const char* kind);

}  // namespace hem::detail

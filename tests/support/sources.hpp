#pragma once

// For the tests that read the library's own source.

#include <algorithm>
#include <fstream>

#include "tests/support/support.hpp"

namespace test {

struct SourceFile {
  std::string path;  // from the project's root
  std::vector<std::string> lines;
};

// Every file below that folder of the project.
inline std::vector<SourceFile> files_in(const std::string& folder) {
  std::vector<SourceFile> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_folder() / folder)) {
    if (!entry.is_regular_file()) continue;
    SourceFile& file = files.emplace_back(SourceFile{entry.path().lexically_relative(source_folder()).string(), {}});
    std::ifstream stream(entry.path());
    for (std::string line; std::getline(stream, line);) file.lines.push_back(line);
  }
  return files;
}

// The library's folders, which are those that have a src/.
inline std::vector<std::string> library_folders() {
  std::vector<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(source_folder())) {
    const bool is_a_build = std::filesystem::exists(entry.path() / "CMakeCache.txt");
    if (!is_a_build && std::filesystem::is_directory(entry.path() / "src")) folders.push_back(entry.path().filename());
  }
  std::ranges::sort(folders);
  return folders;
}

}  // namespace test

#include <fstream>
#include <map>
#include <set>

#include "tests/support/support.hpp"

namespace fs = std::filesystem;

TEST_CASE("includes run one way: training, layers, autograd, framework; and cuda sees framework alone") {
  const std::map<std::string, std::set<std::string>> allowed{
      {"framework", {"framework"}},
      {"autograd", {"framework", "autograd"}},
      {"layers", {"framework", "autograd", "layers"}},
      {"training", {"framework", "autograd", "layers", "training"}},
      {"cuda", {"framework", "cuda"}}};
  const fs::path root = test::source_folder();
  const auto owner = [&](const std::string& header) {
    for (const auto& [folder, unused] : allowed) {
      if (header.starts_with(folder + "/src/") || fs::is_regular_file(root / folder / "include" / header))
        return folder;
    }
    return std::string();
  };

  int includes = 0;
  for (const auto& [folder, may_see] : allowed) {
    for (const auto& file : fs::recursive_directory_iterator(root / folder)) {
      if (!file.is_regular_file()) continue;
      std::ifstream stream(file.path());
      for (std::string line; std::getline(stream, line);) {
        if (!line.starts_with("#include ")) continue;
        const std::string header = line.substr(10, line.find_first_of("\">", 10) - 10);
        INFO(file.path() << ": " << line);
        CHECK(header.find("..") == std::string::npos);
        if (owner(header).empty()) continue;
        ++includes;
        CHECK(may_see.contains(owner(header)));
      }
    }
  }
  CHECK(includes > 100);
}

// The layers of docs/architecture.md, checked on every include of every file of the library.

#include <map>
#include <set>

#include "tests/support/sources.hpp"

namespace fs = std::filesystem;

namespace {

// From the bottom up. Each may include itself and those before it. The back ends are apart: see `may_include`.
const std::vector<std::string> stack{"framework", "autograd", "io", "layers", "data", "graph", "training"};
const std::set<std::string> back_ends{"cpu", "cuda"};

// Headers that only the files under one path may include, by the start of their name.
const std::map<std::string, std::string> confined{{"xsimd/", "cpu/src/simd/vector.hpp"},
                                                  {"cuda_runtime", "cuda/src/toolkit/"},
                                                  {"cublas", "cuda/src/toolkit/"},
                                                  {"cudnn", "cuda/src/toolkit/"},
                                                  {"cub/", "cuda/src/toolkit/"},
                                                  {"mpi.h", "training/src/parallel/"},
                                                  {"training/src/capture/", "training/src/capture/"}};

std::string top_folder(const std::string& path) { return path.substr(0, path.find('/')); }

// The path of the project's own header that an include names, or else nothing.
std::string resolve(const std::string& name) {
  std::vector<std::string> candidates{name, "cuda/src/toolkit/" + name};
  for (const std::string& folder : stack) candidates.push_back(fs::path(folder) / "include" / name);
  const auto found = std::ranges::find_if(
      candidates, [](const std::string& path) { return fs::is_regular_file(test::source_folder() / path); });
  return found != candidates.end() ? *found : "";
}

bool may_include(const std::string& user, const std::string& owner) {
  if (user == owner) return true;
  if (back_ends.contains(user)) return owner == "framework";
  return std::ranges::find(stack, owner) < std::ranges::find(stack, user);
}

// Why the file may not have this line, or nothing if it may.
std::string objection(const std::string& file, const std::string& line) {
  const std::size_t hash = line.find_first_not_of(' ');
  if (hash == std::string::npos || line[hash] != '#') return "";
  if (line.compare(line.find_first_not_of("# "), 7, "include") != 0) return "";
  const std::size_t open = line.find_first_of("\"<");
  if (open == std::string::npos) return "the header is named by a macro";
  const std::string name = line.substr(open + 1, line.find_first_of("\">", open + 1) - open - 1);
  if (name.find("..") != std::string::npos) return "the path goes up";
  for (const auto& [start, place] : confined) {
    if (name.starts_with(start) && !file.starts_with(place)) return "only " + place + " may include it";
  }
  const std::string header = resolve(name);
  if (header.empty()) return line[open] == '"' || name.starts_with("hem/") ? "no header has this path" : "";
  if (!may_include(top_folder(file), top_folder(header))) return "the include does not run down the layers";
  const auto is_public = [](const std::string& path) { return path.starts_with(top_folder(path) + "/include/hem/"); };
  return is_public(file) && !is_public(header) ? "a public header includes a private one" : "";
}

}  // namespace

TEST_CASE("each folder of the library has a place among the layers, and keeps its files in include/hem/ or src/") {
  std::set<std::string> known = back_ends;
  known.insert(stack.begin(), stack.end());
  CHECK(test::library_folders() == std::vector(known.begin(), known.end()));
  for (const std::string& folder : known) {
    for (const test::SourceFile& file : test::files_in(folder)) {
      INFO(file.path);
      const bool is_public = !back_ends.contains(folder) && file.path.starts_with(folder + "/include/hem/");
      CHECK((is_public || file.path.starts_with(folder + "/src/")));
    }
  }
}

TEST_CASE("includes run down the layers, and nothing includes a back end's headers") {
  int includes = 0;
  for (const std::string& folder : test::library_folders()) {
    for (const test::SourceFile& file : test::files_in(folder)) {
      for (const std::string& line : file.lines) {
        if (line.find("include") == std::string::npos) continue;
        ++includes;
        INFO(file.path << ": " << line);
        CHECK(objection(file.path, line) == "");
      }
    }
  }
  CHECK(includes > 500);
}

TEST_CASE("the check of includes objects to each kind of breach") {
  const std::vector<std::pair<std::string, std::string>> breaches{
      {"layers/src/a.cpp", "#include \"training/src/parallel/communicator.hpp\""},
      {"data/src/a.cpp", "#include \"cpu/src/cpu_backend.hpp\""},
      {"framework/src/a.cpp", "#include \"cpu/src/simd/kernels.hpp\""},
      {"training/src/a.cpp", "#include <launch.hpp>"},
      {"cuda/src/a.cu", "#include \"cpu/src/stencil.hpp\""},
      {"cpu/src/a.cpp", "#include <hem/tensor.hpp>"},
      {"autograd/src/a.cpp", "  #  include <hem/state_dict.hpp>"},
      {"io/src/a.cpp", "#include \"tests/support/support.hpp\""},
      {"io/src/a.cpp", "#include \"file.hpp\""},
      {"io/src/a.cpp", "#include \"io/../training/src/job.hpp\""},
      {"layers/include/hem/a.hpp", "#include \"framework/src/check.hpp\""},
      {"training/src/a.cpp", "#include \"training/src/capture/captured_graph.hpp\""},
      {"cuda/src/a.cu", "#include <cuda_runtime.h>"}};
  for (const auto& [file, line] : breaches) {
    INFO(file << ": " << line);
    CHECK(objection(file, line) != "");
  }
}

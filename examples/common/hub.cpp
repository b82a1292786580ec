#include "common/hub.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <hem/state_dict.hpp>
#include <iostream>
#include <vector>

namespace example {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

void download(const std::string& address, const fs::path& path) {
  const char* meter = isatty(STDERR_FILENO) != 0 ? "--progress-bar" : "--no-progress-meter";
  std::vector<std::string> words{"curl", meter,      "--fail", "--location", "--retry",
                                 "2",    "--output", path,     "--url",      address};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, "curl", nullptr, nullptr, arguments.data(), environ))
    throw hem::Error("cannot run curl: " + std::generic_category().message(error));
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) throw hem::Error("curl failed");
}

}  // namespace

fs::path fetch_weights(const std::string& repository) {
  const fs::path cache = variable("XDG_CACHE_HOME", variable("HOME", ".") + "/.cache");
  fs::path path = cache / "hem" / repository / "model.safetensors";
  if (fs::exists(path)) return path;

  const std::string address =
      variable("HF_ENDPOINT", "https://huggingface.co") + '/' + repository + "/resolve/main/model.safetensors";
  std::cout << "downloading " << address << " to " << path.string() << '\n';
  const fs::path partial = path.string() + '.' + std::to_string(getpid()) + ".partial";
  try {
    fs::create_directories(path.parent_path());
    download(address, partial);
    hem::load(partial);  // a network's login page must not stay in the cache
    fs::rename(partial, path);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw hem::Error("could not download " + address + ": " + error.what() +
                     "; fetch it yourself, and give --weights FILE");
  }
  return path;
}

}  // namespace example

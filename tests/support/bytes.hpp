#pragma once

// Files as strings, for the tests of readers.

#include <zlib.h>

#include <fstream>
#include <random>

#include "tests/support/support.hpp"

namespace test {

inline std::filesystem::path write_bytes(const std::filesystem::path& path, const std::string& bytes) {
  std::filesystem::create_directories(path.parent_path());
  // Some file systems flush a file that is overwritten.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline std::string read_bytes(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

inline int64_t count_files(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

inline std::string idx_bytes(char type, const std::vector<std::uint32_t>& shape, const std::string& data) {
  std::string bytes{'\0', '\0', type, static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + data;
}

inline std::string gzipped(const std::string& bytes) {
  const TemporaryFolder folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return read_bytes(folder / "packed");
}

inline std::filesystem::path image_fixture(const std::string& name) {
  return source_folder() / "tests/fixtures/images" / name;
}

// One to three bytes changed, added or dropped. New bytes come from `alphabet`, unless that is empty.
inline std::string mutated(std::string bytes, std::mt19937& random, const std::string& alphabet = "") {
  for (auto edits = 1 + random() % 3; edits > 0; --edits) {
    const std::size_t place = random() % bytes.size();
    const char byte = alphabet.empty() ? static_cast<char>(random()) : alphabet[random() % alphabet.size()];
    const auto kind = random() % 6;
    bytes.replace(place, kind == 0 ? 0 : 1, kind == 1 ? 0 : 1, byte);
  }
  return bytes;
}

}  // namespace test

#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "framework/src/check.hpp"

namespace hem::detail::io {

// Every error about a file starts with its path.
template <class... Parts>
void require_of(const std::filesystem::path& path, bool holds, const Parts&... parts) {
  if (!holds) fail(path.string(), ": ", parts...);
}

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

// A regular file whose size is known before anything is read.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  void read(void* target, int64_t offset, int64_t bytes);

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  int64_t size_ = 0;
};

// Writes beside the target and takes its place only in `commit`, so a failure or a kill leaves the old file whole.
class ReplacingFile {
 public:
  explicit ReplacingFile(const std::filesystem::path& path);
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;
  ~ReplacingFile();

  void write(const void* source, int64_t bytes);
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

}  // namespace hem::detail::io

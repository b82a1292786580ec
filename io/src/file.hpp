#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "framework/src/check.hpp"
#include "io/src/text.hpp"

namespace hem::detail::io {

// As `require`, with the path before the message: every error about a file starts with its path.
template <class... Parts>
void require_of(const std::filesystem::path& path, bool holds, const Parts&... parts) {
  if (!holds) fail(path.string(), ": ", parts...);
}

// Returns `work()`. If that throws an Error, throws it again with `place`, such as a file's path, before the message.
// Parsers therefore need not know where their bytes come from.
template <class Work>
auto with_error_prefix(const std::string& place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(place, ": ", error.what());
  }
}

// The most bytes that a compressed file of this size may unpack to, so that a small file cannot ask for all memory.
constexpr int64_t max_inflated_bytes(int64_t file_bytes) { return (int64_t{2} << 30) + 200 * file_bytes; }

// Bytes to be read in order, from a file or from a member of one. The caller stays within the size.
struct ByteStream {
  std::string place;  // what errors start with
  int64_t size;
  std::function<void(void* target, int64_t bytes)> read;
};

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

// A regular file whose size is known before anything is read.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  void read(void* target, int64_t offset, int64_t bytes);
  std::string read_text(int64_t offset, int64_t bytes);
  // It refers to this object.
  ByteStream stream(int64_t offset, int64_t bytes);

 private:
  void require_bytes(int64_t end) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  int64_t size_ = 0;
};

// Writes to a temporary file in the target's folder, which `commit` renames to the target. A failure or a kill before
// that leaves the old file whole. It removes the temporary files that killed writers of the same path have left.
class ReplacingFile {
 public:
  explicit ReplacingFile(const std::filesystem::path& path);
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;
  ~ReplacingFile();

  void write(const void* source, int64_t bytes);
  // Moves back to the start, to write over it.
  void rewind();
  void commit();

  // For a library that does the writing. `check` throws with errno's message if that has failed.
  std::FILE* handle() const { return file_.get(); }
  void check(bool succeeded) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  std::optional<std::filesystem::perms> permissions_;  // of the old file
};

}  // namespace hem::detail::io

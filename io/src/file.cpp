#include "io/src/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

namespace hem::detail::io {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::ostream& operator<<(std::ostream& stream, Quoted quoted) {
  constexpr std::size_t longest = 200;
  constexpr std::string_view digits = "0123456789abcdef";
  stream << '"';
  for (const char character : quoted.text.substr(0, longest)) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte >= ' ' && byte <= '~') {
      stream << character;
    } else {
      stream << "\\x" << digits[byte / 16] << digits[byte % 16];
    }
  }
  return stream << (quoted.text.size() > longest ? "...\"" : "\"");
}

InputFile::InputFile(const fs::path& path) : path_(path) {
  std::error_code error;
  size_ = static_cast<int64_t>(fs::file_size(path, error));
  require_of(path, !error, "cannot read: ", error.message());
  file_.reset(std::fopen(path.c_str(), "rbe"));
  require_of(path, file_ != nullptr, "cannot read: ", last_error());
}

void InputFile::require_bytes(int64_t end) const {
  require_of(path_, end <= size_, "truncated: needs ", end, " bytes but has ", size_);
}

void InputFile::read(void* target, int64_t offset, int64_t bytes) {
  require_bytes(offset + bytes);
  if (bytes == 0) return;
  const bool whole = fseeko(file_.get(), offset, SEEK_SET) == 0 && std::fread(target, bytes, 1, file_.get()) == 1;
  require_of(path_, whole, "cannot read ", bytes, " bytes at byte ", offset);
}

std::string InputFile::read_text(int64_t offset, int64_t bytes) {
  require_bytes(offset + bytes);
  std::string result(bytes, '\0');
  read(result.data(), offset, bytes);
  return result;
}

ReplacingFile::ReplacingFile(const fs::path& path) : path_(path) {
  // If the path is a symbolic link, the link is kept, and the file that it points to is replaced or made.
  std::error_code error;
  for (int links = 0; fs::is_symlink(path_, error); ++links) {
    require_of(path, links < 40, "cannot write: too many levels of symbolic links");
    path_ = path_.parent_path() / fs::read_symlink(path_, error);
  }
  require_of(path, !path_.empty(), "cannot write: not a file's path");
  const fs::file_status old = fs::status(path_, error);
  require_of(path, !fs::exists(old) || fs::is_regular_file(old), "cannot write: it is not a regular file");

  static std::atomic<int> serial = 0;
  do {
    temporary_ = path_.parent_path() / text(".hem-", getpid(), "-", serial++, ".tmp");
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  } while (file_ == nullptr && errno == EEXIST);
  check(file_ != nullptr);
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), error);
}

ReplacingFile::~ReplacingFile() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void ReplacingFile::check(bool succeeded) const {
  if (!succeeded) require_of(path_, false, "cannot write: ", last_error());
}

void ReplacingFile::write(const void* source, int64_t bytes) {
  check(bytes == 0 || std::fwrite(source, bytes, 1, file_.get()) == 1);
}

void ReplacingFile::commit() {
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
  check(std::fclose(file_.release()) == 0);
  check(std::rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
  // Makes the new name survive a power cut, where the file system allows it.
  const int folder = open(path_.has_parent_path() ? path_.parent_path().c_str() : ".", O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace hem::detail::io

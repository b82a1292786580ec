#include "io/src/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace hem::detail::io {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

// A path's temporary files have numbered names, so that they can be found without listing the folder. Each writer holds
// a lock on its own, which the system releases when the writer dies. Only the holder renames or removes the file.
fs::path temporary_name(const fs::path& path, int number) {
  return path.parent_path() / text(".hem-", std::hash<std::string>()(path.filename()), "-", number, ".tmp");
}

bool has_name(std::FILE* file, const fs::path& name) {
  struct stat opened{};
  struct stat named{};
  return fstat(fileno(file), &opened) == 0 && lstat(name.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

bool try_lock(std::FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0; }

void remove_abandoned_temporaries(const fs::path& path) {
  // Writers take the lowest free number, and those that finish leave gaps.
  constexpr int widest_gap = 32;
  for (int number = 0, end = widest_gap; number < end; ++number) {
    const fs::path name = temporary_name(path, number);
    std::error_code ignored;
    if (!fs::is_regular_file(fs::symlink_status(name, ignored))) continue;
    end = number + 1 + widest_gap;
    const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(name.c_str(), "r+be"));  // NFS locks need writing
    if (file != nullptr && try_lock(file.get()) && has_name(file.get(), name)) fs::remove(name, ignored);
  }
}

}  // namespace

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

ByteStream InputFile::stream(int64_t offset, int64_t bytes) {
  return {path_.string(), bytes, [this, offset](void* target, int64_t count) mutable {
            read(target, offset, count);
            offset += count;
          }};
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

  remove_abandoned_temporaries(path_);
  for (int number = 0; file_ == nullptr; ++number) {
    temporary_ = temporary_name(path_, number);
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    check(file_ != nullptr || errno == EEXIST);
    if (file_ == nullptr) continue;
    // Until it is locked, another writer may take the new file for abandoned. A file system without locks fails with
    // another error, and there nothing is ever removed.
    if ((!try_lock(file_.get()) && errno == EWOULDBLOCK) || !has_name(file_.get(), temporary_)) file_.reset();
  }
  if (!fs::exists(old)) return;
  permissions_ = old.permissions();
  fs::permissions(temporary_, old.permissions() | fs::perms::owner_read | fs::perms::owner_write, error);
}

ReplacingFile::~ReplacingFile() {
  std::error_code ignored;
  if (file_ != nullptr && has_name(file_.get(), temporary_)) fs::remove(temporary_, ignored);
}

void ReplacingFile::check(bool succeeded) const {
  if (!succeeded) require_of(path_, false, "cannot write: ", last_error());
}

void ReplacingFile::write(const void* source, int64_t bytes) {
  check(bytes == 0 || std::fwrite(source, bytes, 1, file_.get()) == 1);
}

void ReplacingFile::rewind() { check(fseeko(file_.get(), 0, SEEK_SET) == 0); }

void ReplacingFile::commit() {
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
  require_of(path_, has_name(file_.get(), temporary_), "cannot write: the temporary file was removed");
  std::error_code ignored;
  if (permissions_) fs::permissions(temporary_, *permissions_, ignored);
  check(std::rename(temporary_.c_str(), path_.c_str()) == 0);
  file_.reset();  // only now, since it ends the lock
  // Makes the new name survive a power cut, where the file system allows it.
  const int folder = open(path_.has_parent_path() ? path_.parent_path().c_str() : ".", O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace hem::detail::io

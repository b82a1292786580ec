// libzip reads the archive. This adds the limits that keep a small file from claiming all memory. A member's data is
// read on demand, straight into the caller's memory.

#include "io/src/zip.hpp"

#include <zip.h>

#include <algorithm>

namespace hem::detail::io {
namespace {

std::string describe_error(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string description = zip_error_strerror(&error);
  zip_error_fini(&error);
  return description;
}

class MemberReader {
 public:
  MemberReader(zip_t* zip, const ZipMember& member, std::string place, bool has_checksum)
      : file_(zip_fopen_index(zip, member.index, 0), zip_fclose),
        place_(std::move(place)),
        size_(member.size),
        has_checksum_(has_checksum) {
    if (file_ == nullptr) fail(place_, ": damaged: ", zip_strerror(zip));
  }

  // Reads in chunks, so that each is still in the cache when its checksum is computed. With a null target, the bytes
  // are checked and discarded.
  void read(void* target, int64_t bytes) {
    constexpr int64_t chunk_bytes = 1 << 18;
    std::vector<char> discarded(target == nullptr ? std::min(bytes, chunk_bytes) : 0);
    for (int64_t done = 0; done < bytes; done += chunk_bytes) {
      const int64_t wanted = std::min(bytes - done, chunk_bytes);
      if (zip_fread(file_.get(), target == nullptr ? discarded.data() : static_cast<char*>(target) + done, wanted) !=
          wanted)
        fail(place_, ": truncated or damaged: it inflates to less than the stated ", size_, " bytes");
    }
    position_ += bytes;
    if (bytes > 0 && position_ == size_) check_end();
  }

 private:
  // libzip compares the CRC once it is asked for more than there is.
  void check_end() {
    char surplus = 0;
    const zip_int64_t count = zip_fread(file_.get(), &surplus, 1);
    require(count <= 0, place_, ": it inflates to more than the stated ", size_, " bytes");
    if (count == 0) return;
    const bool is_crc = zip_error_code_zip(zip_file_get_error(file_.get())) == ZIP_ER_CRC;
    require(is_crc && !has_checksum_, place_,
            ": damaged: ", is_crc ? "the CRC does not match" : zip_file_strerror(file_.get()));
  }

  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
  std::string place_;
  int64_t size_;
  int64_t position_ = 0;
  bool has_checksum_;
};

}  // namespace

void ZipFile::Closer::operator()(zip* archive) const { zip_discard(archive); }

ZipFile::ZipFile(const std::filesystem::path& path) : path_(path) {
  const int64_t file_bytes = InputFile(path).size();
  int error = 0;
  zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, &error));
  if (zip_ == nullptr)
    require_of(path, false,
               "truncated or damaged: the zip directory, which comes last, cannot be read: ", describe_error(error));
  with_error_prefix(path, [&] {
    read_directory();
    check_members(file_bytes);
  });
}

void ZipFile::read_directory() {
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(zip_.get(), 0));
  members_.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    require(zip_stat_index(zip_.get(), index, ZIP_FL_ENC_RAW, &entry) == 0 &&
                std::max(entry.size, entry.comp_size) <= max_extent,
            "entry ", index, " of the zip directory is damaged");
    const char* const comment = zip_file_get_comment(zip_.get(), index, nullptr, ZIP_FL_ENC_RAW);
    members_.push_back({.name = entry.name,
                        .comment = comment != nullptr ? comment : "",
                        .index = index,
                        .packed_size = static_cast<int64_t>(entry.comp_size),
                        .size = static_cast<int64_t>(entry.size),
                        .method = entry.comp_method,
                        .is_encrypted = entry.encryption_method != ZIP_EM_NONE});
    // PyTorch can be told to write zeros in place of all checksums.
    has_checksums_ |= entry.crc != 0;
  }
}

void ZipFile::check_members(int64_t file_bytes) {
  const int64_t limit = max_inflated_bytes(file_bytes);
  int64_t packed = 0;
  int64_t inflated = 0;
  for (const ZipMember& member : members_) {
    packed += member.packed_size;
    require(packed <= file_bytes, "with ", Quoted{member.name}, " the members take ", packed, " bytes of the file's ",
            file_bytes, ", so they overlap or are truncated");
    inflated += member.size;
    require(inflated <= limit, "oversized: with ", Quoted{member.name}, " the members inflate to ", inflated,
            " bytes, and the limit for a file of this size is ", limit);
    require(by_name_.emplace(member.name, &member).second, "two members are named ", Quoted{member.name});
  }
}

const ZipMember* ZipFile::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

ByteStream ZipFile::open(const ZipMember& member) {
  const std::string place = text(path_.native(), ": member ", Quoted{member.name});
  require(!member.is_encrypted, place, ": it is encrypted");
  require(member.method == ZIP_CM_STORE || member.method == ZIP_CM_DEFLATE, place, ": it has compression method ",
          member.method, "; hem reads stored and deflated members");
  require(member.method != ZIP_CM_STORE || member.size == member.packed_size, place, ": it is stored in ",
          member.packed_size, " bytes but claims ", member.size);
  // The caller will allocate the stated size. Where that is far above the packed size, the member is first inflated and
  // discarded, to prove that the size is true.
  constexpr int64_t trusted_ratio = 8;
  if (member.size > trusted_ratio * member.packed_size)
    MemberReader(zip_.get(), member, place, has_checksums_).read(nullptr, member.size);
  const auto reader = std::make_shared<MemberReader>(zip_.get(), member, place, has_checksums_);
  return {place, member.size, [reader](void* target, int64_t bytes) { reader->read(target, bytes); }};
}

std::string ZipFile::read(const ZipMember& member) {
  const ByteStream stream = open(member);
  std::string bytes(stream.size, '\0');
  stream.read(bytes.data(), stream.size);
  return bytes;
}

}  // namespace hem::detail::io

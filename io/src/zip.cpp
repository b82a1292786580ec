// A zip file is a row of members, each a local header followed by its data, stored or deflated. After them come the
// central directory, which gives every member's name, sizes, CRC and place, and an end record, which says where the
// directory is. Zip64 adds wider fields for the numbers that outgrow their own. The reader starts from the end record,
// reads the directory and checks the members against each other. A member's data is read on demand, in chunks, straight
// into the caller's memory.

#include "io/src/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

namespace hem::detail::io {
namespace {

constexpr std::uint16_t stored_method = 0;
constexpr std::uint16_t deflate_method = 8;
constexpr int64_t local_header_bytes = 30;
constexpr int64_t directory_entry_bytes = 46;
constexpr int64_t chunk_bytes = 1 << 18;

// The unsigned little-endian number of `bytes` bytes at `offset` in a record.
int64_t read_number(std::string_view record, int64_t offset, int64_t bytes) {
  require(offset + bytes <= std::ssize(record), "a record of the zip directory is cut short");
  std::uint64_t value = 0;
  std::memcpy(&value, record.data() + offset, bytes);
  require(value <= max_extent, "the zip directory has the impossible size or offset ", value);
  return static_cast<int64_t>(value);
}

struct Directory {
  int64_t entries;
  int64_t bytes;
  int64_t offset;
};

// A comment of up to 65,535 bytes may follow the end record, so it is searched for from the back. In zip64 a locator
// comes just before it, and gives the place of a second end record with 64-bit fields.
Directory find_directory(InputFile& file, const std::filesystem::path& path) {
  constexpr int64_t end_bytes = 22;
  constexpr int64_t locator_bytes = 20;
  constexpr int64_t zip64_end_bytes = 56;
  const int64_t tail_bytes = std::min(file.size(), locator_bytes + end_bytes + 0xFFFF);
  const std::string tail = file.read_text(file.size() - tail_bytes, tail_bytes);
  const std::size_t end = tail_bytes < end_bytes ? tail.npos : tail.rfind("PK\5\6", tail_bytes - end_bytes);
  require_of(path, end != tail.npos, "truncated: the zip directory, which comes last, is missing");
  const std::string_view record = std::string_view(tail).substr(end);
  if (end < locator_bytes || tail.compare(end - locator_bytes, 4, "PK\6\7") != 0)
    return {read_number(record, 10, 2), read_number(record, 12, 4), read_number(record, 16, 4)};

  const int64_t place =
      with_error_prefix(path, [&] { return read_number(tail, static_cast<int64_t>(end) - locator_bytes + 8, 8); });
  const std::string zip64_end = file.read_text(place, zip64_end_bytes);
  require_of(path, zip64_end.starts_with("PK\6\6"), "there is no zip64 end record at byte ", place);
  return with_error_prefix(path, [&] {
    return Directory{read_number(zip64_end, 32, 8), read_number(zip64_end, 40, 8), read_number(zip64_end, 48, 8)};
  });
}

// An entry's extra data is a list of blocks, each with an ID and a length. The block with ID 1 holds the 64-bit values
// of those among the size, packed size and offset, in this order, that the entry gives as 0xFFFFFFFF.
void read_zip64_numbers(std::string_view extra, ZipMember& member) {
  while (extra.size() >= 4) {
    const std::string_view body = extra.substr(4, read_number(extra, 2, 2));
    if (read_number(extra, 0, 2) == 1) {
      int64_t offset = 0;
      for (int64_t* number : {&member.size, &member.packed_size, &member.offset}) {
        if (*number != 0xFFFFFFFF) continue;
        *number = read_number(body, offset, 8);
        offset += 8;
      }
      return;
    }
    extra.remove_prefix(4 + body.size());
  }
}

std::vector<ZipMember> read_entries(std::string_view directory, int64_t count) {
  require(count <= std::ssize(directory) / directory_entry_bytes, "the zip directory claims ", count, " entries in ",
          directory.size(), " bytes");
  std::vector<ZipMember> members;
  members.reserve(count);
  while (!directory.empty()) {
    require(directory.starts_with("PK\1\2"), "entry ", members.size(), " of the zip directory is damaged");
    const int64_t name_bytes = read_number(directory, 28, 2);
    const int64_t extra_bytes = read_number(directory, 30, 2);
    const int64_t bytes = directory_entry_bytes + name_bytes + extra_bytes + read_number(directory, 32, 2);
    require(bytes <= std::ssize(directory), "entry ", members.size(), " of the zip directory is cut short");
    members.push_back({.name = std::string(directory.substr(directory_entry_bytes, name_bytes)),
                       .offset = read_number(directory, 42, 4),
                       .packed_size = read_number(directory, 20, 4),
                       .size = read_number(directory, 24, 4),
                       .checksum = static_cast<std::uint32_t>(read_number(directory, 16, 4)),
                       .method = static_cast<std::uint16_t>(read_number(directory, 10, 2)),
                       .is_encrypted = (read_number(directory, 8, 2) & 1) != 0});
    read_zip64_numbers(directory.substr(directory_entry_bytes + name_bytes, extra_bytes), members.back());
    directory.remove_prefix(bytes);
  }
  require(std::ssize(members) == count, "the zip directory claims ", count, " entries and has ", members.size());
  return members;
}

class MemberReader {
 public:
  MemberReader(InputFile& file, const ZipMember& member, int64_t start, std::string place, bool has_checksum)
      : file_(file), member_(member), start_(start), place_(std::move(place)), has_checksum_(has_checksum) {
    if (member.method == stored_method) return;
    input_.resize(std::min(member.packed_size, chunk_bytes));
    require(inflateInit2(&stream_, -MAX_WBITS) == Z_OK, place_, ": out of memory");
  }
  MemberReader(const MemberReader&) = delete;
  MemberReader& operator=(const MemberReader&) = delete;
  ~MemberReader() {
    if (member_.method != stored_method) inflateEnd(&stream_);
  }

  // Reads in chunks, so that each is still in the cache when its checksum is computed. With a null target, the bytes
  // are checked and discarded.
  void read(void* target, int64_t bytes) {
    std::vector<Bytef> discarded(target == nullptr ? std::min(bytes, chunk_bytes) : 0);
    for (int64_t done = 0; done < bytes; done += chunk_bytes) {
      Bytef* const chunk = target == nullptr ? discarded.data() : static_cast<Bytef*>(target) + done;
      const int64_t count = std::min(bytes - done, chunk_bytes);
      if (member_.method == stored_method) {
        file_.read(chunk, start_ + unpacked_read_, count);
      } else {
        require(inflate_into(chunk, count), place_, ": it inflates to less than the stated ", member_.size, " bytes");
      }
      checksum_ = crc32_z(checksum_, chunk, count);
      unpacked_read_ += count;
    }
    if (unpacked_read_ < member_.size) return;
    Bytef surplus = 0;
    require(member_.method == stored_method || !inflate_into(&surplus, 1), place_,
            ": it inflates to more than the stated ", member_.size, " bytes");
    require(!has_checksum_ || checksum_ == member_.checksum, place_, ": damaged: the CRC does not match");
  }

 private:
  // False if the stream ends first.
  bool inflate_into(Bytef* target, int64_t bytes) {
    stream_.next_out = target;
    stream_.avail_out = static_cast<uInt>(bytes);
    while (stream_.avail_out > 0 && status_ != Z_STREAM_END) {
      if (stream_.avail_in == 0) {
        const int64_t count = std::min(member_.packed_size - packed_read_, chunk_bytes);
        file_.read(input_.data(), start_ + packed_read_, count);
        packed_read_ += count;
        stream_.next_in = input_.data();
        stream_.avail_in = static_cast<uInt>(count);
      }
      status_ = inflate(&stream_, Z_NO_FLUSH);
      require(
          status_ == Z_OK || status_ == Z_STREAM_END, place_,
          status_ == Z_BUF_ERROR ? ": truncated: the deflate stream ends early" : ": the deflate stream is damaged");
    }
    return stream_.avail_out == 0;
  }

  InputFile& file_;
  const ZipMember& member_;
  int64_t start_;
  std::string place_;
  bool has_checksum_;
  int64_t packed_read_ = 0;
  int64_t unpacked_read_ = 0;
  uLong checksum_ = 0;
  std::vector<Bytef> input_;
  z_stream stream_{};
  int status_ = Z_OK;
};

std::string_view name_of(const ZipMember* member) { return member->name; }

}  // namespace

ZipFile::ZipFile(const std::filesystem::path& path) : path_(path), file_(path) {
  const Directory directory = find_directory(file_, path);
  const std::string entries = file_.read_text(directory.offset, directory.bytes);
  with_error_prefix(path, [&] {
    members_ = read_entries(entries, directory.entries);
    check_members(directory.offset);
  });
  // PyTorch can be told to write zeros in place of all checksums.
  has_checksums_ = std::ranges::any_of(members_, [](const ZipMember& member) { return member.checksum != 0; });
}

// Members that share their bytes would let a small file inflate without bound.
void ZipFile::check_members(int64_t directory_offset) {
  std::vector<const ZipMember*> sorted(members_.size());
  std::ranges::transform(members_, sorted.begin(), [](const ZipMember& member) { return &member; });
  std::ranges::sort(sorted, {}, &ZipMember::offset);
  const int64_t limit = max_inflated_bytes(file_.size());
  int64_t inflated = 0;
  for (std::size_t index = 0; index < sorted.size(); ++index) {
    const ZipMember& member = *sorted[index];
    const int64_t next = index + 1 < sorted.size() ? sorted[index + 1]->offset : directory_offset;
    require(member.offset + local_header_bytes + member.packed_size <= next, "member ", Quoted{member.name},
            " overlaps what starts at byte ", next);
    inflated += member.size;
    require(inflated <= limit, "oversized: with ", Quoted{member.name}, " the members inflate to ", inflated,
            " bytes, and the limit for a file of this size is ", limit);
  }
  std::ranges::sort(sorted, {}, name_of);
  const auto duplicate = std::ranges::adjacent_find(sorted, {}, name_of);
  if (duplicate != sorted.end()) fail("two members are named ", Quoted{(*duplicate)->name});
  by_name_ = std::move(sorted);
}

const ZipMember* ZipFile::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_of);
  return found != by_name_.end() && (*found)->name == name ? *found : nullptr;
}

ByteStream ZipFile::open(const ZipMember& member) {
  const std::string place = text(path_.native(), ": member ", Quoted{member.name});
  require(!member.is_encrypted, place, ": it is encrypted");
  require(member.method == stored_method || member.method == deflate_method, place, ": it has compression method ",
          member.method, "; hem reads stored and deflated members");
  require(member.method != stored_method || member.size == member.packed_size, place, ": it is stored in ",
          member.packed_size, " bytes but claims ", member.size);
  const std::string header = file_.read_text(member.offset, local_header_bytes + std::ssize(member.name));
  require(header.starts_with("PK\3\4") && header.ends_with(member.name), place, ": its header is not at byte ",
          member.offset);
  const int64_t start = member.offset + local_header_bytes + read_number(header, 26, 2) + read_number(header, 28, 2);
  require(start + member.packed_size <= file_.size(), place, ": truncated: it runs past the end of the file");

  // The caller will allocate the stated size. Where that is far above the packed size, the member is first inflated and
  // discarded, to prove that the size is true.
  constexpr int64_t trusted_ratio = 8;
  if (member.size > trusted_ratio * member.packed_size)
    MemberReader(file_, member, start, place, has_checksums_).read(nullptr, member.size);
  const auto reader = std::make_shared<MemberReader>(file_, member, start, place, has_checksums_);
  return {place, member.size, [reader](void* target, int64_t bytes) { reader->read(target, bytes); }};
}

std::string ZipFile::read(const ZipMember& member) {
  const ByteStream stream = open(member);
  std::string bytes(stream.size, '\0');
  stream.read(bytes.data(), stream.size);
  return bytes;
}

}  // namespace hem::detail::io

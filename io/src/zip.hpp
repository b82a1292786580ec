#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/src/file.hpp"

struct zip;

namespace hem::detail::io {

// As the central directory describes it. Local headers may give sizes of zero.
struct ZipMember {
  std::string name;
  std::string comment;
  std::uint64_t index = 0;
  int64_t packed_size = 0;
  int64_t size = 0;
  std::uint16_t method = 0;
  bool is_encrypted = false;
};

// A zip archive, zip64 too, whose members have distinct names and inflate to no more than the limit.
class ZipFile {
 public:
  explicit ZipFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // In the order of the directory.
  const std::vector<ZipMember>& members() const { return members_; }
  // nullptr if there is none.
  const ZipMember* find(std::string_view name) const;
  // For a stored or deflated member. The read that reaches its end checks its CRC, and a null target skips bytes.
  ByteStream open(const ZipMember& member);
  std::string read(const ZipMember& member);

 private:
  struct Closer {
    void operator()(zip* archive) const;
  };

  void read_directory();
  void check_members(int64_t file_bytes);

  std::filesystem::path path_;
  std::unique_ptr<zip, Closer> zip_;
  std::vector<ZipMember> members_;
  std::unordered_map<std::string_view, const ZipMember*> by_name_;
  bool has_checksums_ = false;
};

}  // namespace hem::detail::io

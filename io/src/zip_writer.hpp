#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "io/src/file.hpp"

namespace hem::detail::io {

// Writes a zip archive of stored members, as safely as a ReplacingFile. The same members give the same bytes.
class ZipWriter {
 public:
  explicit ZipWriter(const std::filesystem::path& path);

  // The member's data is the pieces end to end. It starts at a multiple of 64 bytes, so that readers can map it.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces, const char* comment = nullptr);
  void commit();

 private:
  struct Closer {
    void operator()(void* zip) const;
  };

  std::filesystem::path path_;
  ReplacingFile file_;
  std::unique_ptr<void, Closer> zip_;
  int members_ = 0;
};

}  // namespace hem::detail::io

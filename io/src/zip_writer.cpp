// minizip writes what libzip reads. libzip would load OpenSSL into every program that calls `save`, and Debian 12's
// minizip cannot read zip64's sizes.

#include "io/src/zip_writer.hpp"

#include <minizip/zip.h>

#include "io/src/elements.hpp"

namespace hem::detail::io {
namespace {

// An extra field of a local header, with the ID that Android's zipalign uses for the same purpose: the alignment, and
// zeros up to it.
std::string padding_field(int64_t start) {
  constexpr int64_t alignment = 64;
  constexpr int64_t least = 6;
  const int64_t zeros = round_up(start + least, alignment) - (start + least);
  return little_endian(0xD935, 2) + little_endian(2 + zeros, 2) + little_endian(alignment, 2) +
         std::string(zeros, '\0');
}

}  // namespace

void ZipWriter::Closer::operator()(void* zip) const { zipClose(zip, nullptr); }

ZipWriter::ZipWriter(const std::filesystem::path& path) : path_(path), file_(path) {
  // minizip gets the open file in place of a name, and leaves it open.
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.opaque = file_.handle();
  functions.zopen64_file = [](void* handle, const void* /*name*/, int /*mode*/) { return handle; };
  functions.zclose_file = [](void* /*handle*/, void* /*stream*/) { return 0; };
  zip_.reset(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions));
  file_.check(zip_ != nullptr);
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> pieces, const char* comment) {
  require_of(path_, name.size() <= 0xFFFF && name.find('\0') == std::string::npos,
             "cannot write: a zip archive cannot hold the name ", Quoted{name});
  // Debian 12's minizip writes a wrong count for more.
  require_of(path_, ++members_ < 0xFFFF,
             "cannot write: a zip archive of hem's has at most 65,534 members; use .safetensors");
  std::uint64_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  const bool is_zip64 = size >= 0xFFFFFFFF;
  const int64_t header_bytes = 30 + std::ssize(name) + (is_zip64 ? 20 : 0);
  const std::string padding = padding_field(ftello(file_.handle()) + header_bytes);
  zip_fileinfo info{};
  info.tmz_date.tm_mday = 1;  // of January 1980, the earliest
  info.tmz_date.tm_year = 1980;
  constexpr uLong name_is_utf8 = 1 << 11;
  file_.check(zipOpenNewFileInZip4_64(zip_.get(), name.c_str(), &info, padding.data(), padding.size(), nullptr, 0,
                                      comment,
                                      /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0, name_is_utf8,
                                      is_zip64 ? 1 : 0) == ZIP_OK);
  constexpr std::size_t chunk_bytes = 1 << 18;
  for (const std::string_view piece : pieces) {
    for (std::size_t done = 0; done < piece.size(); done += chunk_bytes) {
      const std::string_view chunk = piece.substr(done, chunk_bytes);
      file_.check(zipWriteInFileInZip(zip_.get(), chunk.data(), chunk.size()) == ZIP_OK);
    }
  }
  file_.check(zipCloseFileInZip(zip_.get()) == ZIP_OK);
}

void ZipWriter::commit() {
  // minizip does not report every failed write.
  file_.check(zipClose(zip_.release(), nullptr) == ZIP_OK && std::ferror(file_.handle()) == 0);
  file_.commit();
}

}  // namespace hem::detail::io

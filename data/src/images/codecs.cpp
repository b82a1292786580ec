#include "data/src/images/codecs.hpp"

namespace hem::detail {

using io::require_of;

ImageSource::ImageSource(const std::filesystem::path& file_path, int64_t most_pixels)
    : path(file_path),
      size(io::InputFile(path).size()),
      pixel_limit(most_pixels),
      file(std::fopen(path.c_str(), "rbe")) {
  require_of(path, file != nullptr, "cannot read");
}

void ImageSource::check_size(int64_t height, int64_t width, int64_t least_bytes) const {
  require_of(path, height > 0 && width > 0, "damaged: the header gives ", width, " x ", height, " pixels");
  require_of(path, height <= pixel_limit / width, "the header gives ", width, " x ", height,
             " pixels, and the limit is ", pixel_limit, " in all");
  require_of(path, least_bytes <= size, "truncated: the header gives ", width, " x ", height, " pixels, which ", size,
             " bytes cannot hold");
}

void ImageSource::fail(const char* format, bool truncated, const char* cause) const {
  require_of(path, !truncated, "truncated: the ", format, " data ends early, at byte ", size);
  const int64_t place = ftello(file.get());
  detail::fail(path.string(), ": damaged or unsupported ", format, " data",
               place > 0 ? text(" before byte ", place) : "", ": ", cause);
}

void fail_without_library(const std::filesystem::path& path, const char* library, const char* package) {
  fail(path.string(), ": hem was built without ", library, "; install it (on Debian: apt install ", package,
       ") and build again");
}

}  // namespace hem::detail

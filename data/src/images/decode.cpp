// Chooses the PNG or the JPEG decoder by a file's first bytes, and applies the EXIF orientation if asked. The checks
// and the error messages that both decoders use are here too.

#include "data/src/images/decode.hpp"

#include "data/src/images/jpeg.hpp"
#include "data/src/images/png.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

using io::require_of;

// EXIF's orientations 2 to 8 mirror the stored axes, and from 5 on swap them as well.
Array turned_upright(const DecodedImage& image) {
  const int code = image.orientation;
  const bool swaps = code >= 5;
  const bool mirrors_rows = code == 3 || code == 4 || code == 6 || code == 7;
  const bool mirrors_columns = code == 2 || code == 3 || code == 7 || code == 8;
  const int64_t height = image.planes.shape[1], width = image.planes.shape[2];
  Array result = image.planes.empty_like(swaps ? Shape{3, width, height} : image.planes.shape);
  const auto* source = image.planes.data<std::uint8_t>();
  for (int64_t channel = 0; channel < 3; ++channel) {
    auto* plane = result.data<std::uint8_t>() + channel * height * width;
    for (int64_t y = 0; y < height; ++y) {
      const int64_t row = mirrors_rows ? height - 1 - y : y;
      for (int64_t x = 0; x < width; ++x) {
        const int64_t column = mirrors_columns ? width - 1 - x : x;
        plane[swaps ? column * height + row : row * width + column] = *source++;
      }
    }
  }
  return result;
}

DecodedImage decode(const std::filesystem::path& path) {
  const ImageFormat format = format_by_content(path);
  switch (format) {
    case ImageFormat::Png:
      return read_png(path);
    case ImageFormat::Jpeg:
      return read_jpeg(path);
    case ImageFormat::None:
      fail(path.string(), ": not a PNG or JPEG file: it starts with neither's signature");
  }
  unhandled("ImageFormat", format);
}

}  // namespace

ImageFormat format_by_content(const std::filesystem::path& path) {
  const std::string start = first_bytes(path, 4);
  if (start == "\x89PNG") return ImageFormat::Png;
  return start.starts_with("\xff\xd8\xff") ? ImageFormat::Jpeg : ImageFormat::None;
}

ImageFormat format_by_extension(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".png") return ImageFormat::Png;
  return extension == ".jpg" || extension == ".jpeg" ? ImageFormat::Jpeg : ImageFormat::None;
}

Array read_image(const std::filesystem::path& path, bool turn_upright) {
  const DecodedImage image = decode(path);
  return turn_upright && image.orientation != 1 ? turned_upright(image) : image.planes;
}

ImageSource::ImageSource(const std::filesystem::path& file_path)
    : path(file_path), size(io::InputFile(path).size()), file(std::fopen(path.c_str(), "rbe")) {
  require_of(path, file != nullptr, "cannot read");
}

void ImageSource::check_size(int64_t height, int64_t width, int64_t least_bytes) const {
  require_of(path, height * width <= max_pixels, "the header gives ", width, " x ", height,
             " pixels, and the limit is ", max_pixels, " in all");
  require_of(path, least_bytes <= size, "truncated: the header gives ", width, " x ", height, " pixels, which ", size,
             " bytes cannot hold");
}

void ImageSource::fail(const char* format, bool truncated, const char* cause) const {
  require_of(path, !truncated, "truncated: the ", format, " data ends early, at byte ", size);
  detail::fail(path.string(), ": damaged or unsupported ", format, " data before byte ", ftello(file.get()), ": ",
               cause);
}

}  // namespace hem::detail

#include <hem/data/image.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/images/jpeg.hpp"
#include "data/src/images/png.hpp"

namespace hem::data {
namespace {

using detail::ImageFormat;
using detail::io::require_of;

using ImageWriter = void (*)(const detail::Array& pixels, const std::filesystem::path& path);

ImageWriter writer_for(const std::filesystem::path& path) {
  const ImageFormat format = detail::format_by_extension(path);
  switch (format) {
    case ImageFormat::Png:
      return detail::write_png;
    case ImageFormat::Jpeg:
      return detail::write_jpeg;
    case ImageFormat::None:
      detail::fail(path.string(), ": cannot write: the name must end in .png, .jpg or .jpeg");
  }
  detail::unhandled("ImageFormat", format);
}

}  // namespace

Tensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  return detail::wrap(detail::read_image(path, options.exif_orientation));
}

Tensor load_mask(const std::filesystem::path& path) {
  require_of(path, detail::format_by_content(path) == ImageFormat::Png,
             "not a PNG file, which a mask must be to keep exact values");
  return detail::wrap(detail::read_png_mask(path));
}

void save_image(const Tensor& image, const std::filesystem::path& path) {
  const ImageWriter write = writer_for(path);
  require_of(path, image.defined(), "cannot write: the image is an undefined tensor");
  require_of(path, image.dtype() == DType::UInt8, "cannot write: the image must be uint8, got ", image.dtype(),
             "; scale it to the range 0 to 255 and convert it");
  const Tensor planes = image.dim() == 2 ? image.unsqueeze(0) : image;
  require_of(path, planes.dim() == 3 && (planes.size(0) == 1 || planes.size(0) == 3) && planes.numel() > 0,
             "cannot write: the image must have shape (H, W), (1, H, W) or (3, H, W) and not be empty, got ",
             image.shape());
  require_of(path, planes.size(1) * planes.size(2) <= detail::max_pixels, "cannot write: shape ", image.shape(),
             " has more than the limit of ", detail::max_pixels, " pixels");
  const Tensor pixels = planes.to(Device()).permute({1, 2, 0}).contiguous();
  write(detail::array_of(pixels), path);
}

}  // namespace hem::data

#include <hem/data/image.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/images/jpeg.hpp"
#include "data/src/images/png.hpp"

namespace hem::data {

namespace io = detail::io;

Tensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  return detail::wrap(io::read_image(path, options.exif_orientation));
}

Tensor load_mask(const std::filesystem::path& path) {
  io::require_of(path, io::image_format(path) == io::ImageFormat::Png,
                 "not a PNG file, which a mask must be to keep exact values");
  return detail::wrap(io::read_png_mask(path));
}

void save_image(const Tensor& image, const std::filesystem::path& path) {
  const io::ImageFormat format = io::named_image_format(path);
  io::require_of(path, format != io::ImageFormat::None, "cannot write: the name must end in .png, .jpg or .jpeg");
  io::require_of(path, image.defined(), "cannot write: the image is an undefined tensor");
  io::require_of(path, image.dtype() == DType::UInt8, "cannot write: the image must be uint8, got ", image.dtype(),
                 "; scale it to the range 0 to 255 and convert it");
  const Tensor planes = image.dim() == 2 ? image.unsqueeze(0) : image;
  io::require_of(path, planes.dim() == 3 && (planes.size(0) == 1 || planes.size(0) == 3) && planes.numel() > 0,
                 "cannot write: the image must have shape (H, W), (1, H, W) or (3, H, W) and not be empty, got ",
                 image.shape());
  io::require_of(path, planes.size(1) * planes.size(2) <= io::max_pixels, "cannot write: shape ", image.shape(),
                 " has more than the limit of ", io::max_pixels, " pixels");
  const Tensor pixels = planes.to(Device()).permute({1, 2, 0}).contiguous();
  (format == io::ImageFormat::Png ? io::write_png : io::write_jpeg)(detail::array_of(pixels), path);
}

}  // namespace hem::data

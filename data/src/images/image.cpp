#include <hem/data/image.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/text.hpp"

namespace hem::data {

using detail::io::require_of;

Tensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  const detail::Picture picture = detail::read_image(detail::ImageSource(path), options);
  if (options.bit_depth == BitDepth::Auto && picture.narrowing == detail::Narrowing::Crushing)
    detail::refuse_crushed(path);
  return detail::wrap(picture.planes);
}

Tensor load_mask(const std::filesystem::path& path) {
  require_of(path, detail::first_bytes(path, 4) == "\x89PNG",
             "not a PNG file, which a mask must be to keep exact values");
  return detail::wrap(detail::read_png_mask(detail::ImageSource(path)));
}

void save_image(const Tensor& image, const std::filesystem::path& path) {
  const std::string extension = detail::lower_case(path.extension().string());
  require_of(path, extension == ".png" || extension == ".jpg" || extension == ".jpeg",
             "cannot write: the name must end in .png, .jpg or .jpeg");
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
  (extension == ".png" ? detail::write_png : detail::write_jpeg)(detail::array_of(pixels), path);
}

}  // namespace hem::data

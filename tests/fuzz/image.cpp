#include "data/src/images/decode.hpp"
#include "tests/fuzz/fuzz.hpp"

// A few bytes of WebP or TIFF can hold a huge picture, so the limit on pixels is lowered.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const hem::detail::ImageSource source(fuzz::as_file(data, size), 1 << 18);
  fuzz::check(hem::detail::read_image(source, {.exif_orientation = true}).planes);
  return 0;
} catch (const hem::Error&) {
  return 0;
}

// BMP and GIF, by stb_image. Only these two of its decoders are compiled, with names that stay inside this file, so a
// program may have a stb_image of its own.

#include "data/src/images/codecs.hpp"

#ifdef HEM_HAS_STB

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#ifdef __clang_analyzer__  // which would report on the library's own code
#undef STB_IMAGE_IMPLEMENTATION
#undef STB_IMAGE_STATIC
#endif
#include <stb_image.h>

#include <algorithm>

namespace hem::detail {
namespace {

// stb_image makes up zeros at the end of its input. Through callbacks one can tell when it has.
struct Input {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* self, char* target, int count) {
    auto& input = *static_cast<Input*>(self);
    input.ran_out = input.ran_out || input.rest.empty();
    const auto copied = static_cast<int>(input.rest.copy(target, count));
    skip(self, copied);
    return copied;
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<Input*>(self)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<Input*>(self)->rest.empty() ? 1 : 0; }
};

DecodedImage decode(const ImageSource& source, std::string_view bytes, const char* format,
                    int64_t most_pixels_in_a_byte) {
  const stbi_io_callbacks callbacks{Input::read, Input::skip, Input::is_at_end};
  int width = 0, height = 0, channels = 0;
  // Where the header is at fault, loading gives the better message.
  if (Input header{bytes}; stbi_info_from_callbacks(&callbacks, &header, &width, &height, &channels) != 0) {
    if (header.ran_out) source.fail(format, true, "");
    const int64_t rows = std::abs(int64_t{height});  // negative in a BMP that runs from the top down
    source.check_size(rows, width, rows * width / most_pixels_in_a_byte);
  }
  Input input{bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &input, &width, &height, &channels, 3), stbi_image_free);
  if (pixels == nullptr || input.ran_out) {
    const char* const cause = stbi_failure_reason();
    source.fail(format, input.ran_out, cause != nullptr ? cause : "");
  }
  return {to_planes<3>(pixels.get(), height, width)};
}

// Clears the flag that makes one colour of the first frame transparent. stb_image would paint the background there,
// whereas dropping alpha leaves the palette's colour.
std::string without_transparency(std::string gif) {
  const auto byte = [&](std::size_t place) { return place < gif.size() ? static_cast<unsigned char>(gif[place]) : 0U; };
  constexpr unsigned extension = 0x21, graphic_control = 0xF9;
  const std::size_t palette_bytes = (byte(10) & 128) != 0 ? 6U << (byte(10) & 7) : 0;
  for (std::size_t place = 13 + palette_bytes; byte(place) == extension; ++place) {
    if (byte(place + 1) == graphic_control && (byte(place + 3) & 1) != 0) --gif[place + 3];
    for (place += 2; byte(place) != 0;) place += byte(place) + 1;
  }
  return gif;
}

}  // namespace

DecodedImage read_bmp(const ImageSource& source) {
  const std::string bytes = source.all_bytes();
  // stb_image miscounts the colours of these, and makes up the last four.
  const bool has_old_palette = bytes.size() > 24 && bytes[14] == 12 && bytes[24] != 24;
  if (has_old_palette) source.fail("BMP", false, "it has the palette of OS/2");
  return decode(source, bytes, "BMP", 8);
}

DecodedImage read_gif(const ImageSource& source) {
  return decode(source, without_transparency(source.all_bytes()), "GIF", 4096);
}

}  // namespace hem::detail

#else

namespace hem::detail {

DecodedImage read_bmp(const ImageSource& source) { fail_without_library(source.path, "stb_image", "libstb-dev"); }
DecodedImage read_gif(const ImageSource& source) { return read_bmp(source); }

}  // namespace hem::detail

#endif

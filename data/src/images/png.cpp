// A PNG file is a signature and a series of chunks: a header with the size, bit depth and colour type, perhaps a
// palette, and the deflated rows of pixels. An interlaced file stores the pixels in seven passes over ever finer grids.
// libpng decodes one row at a time, and each pixel goes straight to its place in the result, so no second copy of the
// image is held.

#include "data/src/images/codecs.hpp"

#ifdef HEM_HAS_PNG

#include <png.h>

#include <array>
#include <csetjmp>
#include <vector>

#include "data/src/images/exif.hpp"

namespace hem::detail {
namespace {

using io::require_of;

class Decoder {
 public:
  explicit Decoder(const ImageSource& source) : source_(source) {
    state_.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {});
    state_.info = png_create_info_struct(state_.png);
    require_of(source.path, state_.info != nullptr, "libpng could not start");
    call([&](png_structp png, png_infop info) {
      png_init_io(png, source_.file.get());
      // Skips the optional chunks that hem has no use for. Text and colour profiles are compressed, and would be
      // inflated for nothing.
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png, info);
    });
    constexpr int64_t best_deflate_ratio = 1032;
    source_.check_size(height(), width(), height() * row_bytes() / best_deflate_ratio);
  }

  int64_t height() const { return png_get_image_height(state_.png, state_.info); }
  int64_t width() const { return png_get_image_width(state_.png, state_.info); }
  int bit_depth() const { return png_get_bit_depth(state_.png, state_.info); }
  int colour_type() const { return png_get_color_type(state_.png, state_.info); }

  // libpng leaves a failed call by longjmp, so `steps` must own nothing that has a destructor.
  template <class Steps>
  void call(const Steps& steps) {
    if (setjmp(png_jmpbuf(state_.png)) != 0) source_.fail("PNG", std::feof(source_.file.get()) != 0, cause_.data());
    steps(state_.png, state_.info);
  }

  // Gives `store` each pixel's row-major position and bytes.
  template <class Store>
  void read_pixels(const Store& store) {
    call(png_read_update_info);
    std::vector<std::uint8_t> row(row_bytes());
    const int64_t rows = height(), columns = width(), pixel_bytes = row_bytes() / columns;
    const bool interlaced = png_get_interlace_type(state_.png, state_.info) != PNG_INTERLACE_NONE;
    for (int pass = 0; pass < (interlaced ? PNG_INTERLACE_ADAM7_PASSES : 1); ++pass) {
      const int64_t left = interlaced ? PNG_PASS_START_COL(pass) : 0,
                    across = interlaced ? PNG_PASS_COL_OFFSET(pass) : 1;
      const int64_t top = interlaced ? PNG_PASS_START_ROW(pass) : 0, down = interlaced ? PNG_PASS_ROW_OFFSET(pass) : 1;
      for (int64_t y = top; y < rows && left < columns; y += down) {
        call([&](png_structp png, png_infop) { png_read_row(png, row.data(), nullptr); });
        const std::uint8_t* pixel = row.data();
        for (int64_t x = left; x < columns; x += across, pixel += pixel_bytes) store(y * columns + x, pixel);
      }
    }
  }

  // Call this after read_pixels, since the EXIF chunk may come after the pixels. They have passed their checksum by
  // then, so it does no harm if the rest of the file is missing or damaged.
  int orientation() {
    if (setjmp(png_jmpbuf(state_.png)) == 0) png_read_end(state_.png, state_.info);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    return png_get_eXIf_1(state_.png, state_.info, &size, &exif) != 0 ? exif_orientation({exif, size}) : 1;
  }

 private:
  struct State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { png_destroy_read_struct(&png, &info, nullptr); }

    png_structp png = nullptr;
    png_infop info = nullptr;
  };

  static void on_error(png_structp png, const char* message) {
    auto& cause = static_cast<Decoder*>(png_get_error_ptr(png))->cause_;
    std::string_view(message).copy(cause.data(), cause.size() - 1);
    png_longjmp(png, 1);
  }

  int64_t row_bytes() const { return static_cast<int64_t>(png_get_rowbytes(state_.png, state_.info)); }

  const ImageSource& source_;
  State state_;
  std::array<char, 256> cause_{};
};

}  // namespace

DecodedImage read_png(const ImageSource& source) {
  Decoder decoder(source);
  decoder.call([](png_structp png, png_infop) {
    png_set_expand(png);
    png_set_gray_to_rgb(png);
  });
  const bool is_deep = decoder.bit_depth() == 16;
  const Array planes = Array::empty({3, decoder.height(), decoder.width()}, is_deep ? DType::Float32 : DType::UInt8);
  const int64_t area = decoder.height() * decoder.width();
  if (is_deep) {
    decoder.read_pixels([area, target = planes.data<float>()](int64_t position, const std::uint8_t* pixel) {
      for (int64_t channel = 0; channel < 3; ++channel)
        target[channel * area + position] = static_cast<float>(pixel[2 * channel] << 8 | pixel[2 * channel + 1]);
    });
  } else {
    decoder.read_pixels([area, target = planes.data<std::uint8_t>()](int64_t position, const std::uint8_t* pixel) {
      for (int64_t channel = 0; channel < 3; ++channel) target[channel * area + position] = pixel[channel];
    });
  }
  return {.planes = planes, .white = is_deep ? 65535 : 0, .orientation = decoder.orientation()};
}

Array read_png_mask(const ImageSource& source) {
  Decoder decoder(source);
  const bool has_palette = decoder.colour_type() == PNG_COLOR_TYPE_PALETTE;
  require_of(source.path, has_palette || (decoder.colour_type() & PNG_COLOR_MASK_COLOR) == 0,
             "a mask must have a palette or be grey, and this file is RGB; read it with load_image");
  const int depth = decoder.bit_depth();
  // As in Pillow, grey of 2 and 4 bits spans 0 to 255, and that of one bit is 0 or 1.
  const int64_t scale = !has_palette && (depth == 2 || depth == 4) ? 255 / ((1 << depth) - 1) : 1;
  decoder.call([](png_structp png, png_infop) { png_set_packing(png); });
  Array mask = Array::empty({decoder.height(), decoder.width()}, DType::Int64);
  decoder.read_pixels([&, target = mask.data<int64_t>()](int64_t position, const std::uint8_t* pixel) {
    target[position] = depth == 16 ? pixel[0] << 8 | pixel[1] : pixel[0] * scale;
  });
  return mask;
}

void write_png(const Array& pixels, const std::filesystem::path& path) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = static_cast<png_uint_32>(pixels.shape[0]);
  image.width = static_cast<png_uint_32>(pixels.shape[1]);
  image.format = pixels.shape[2] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<std::byte> encoded(size);
  const bool written = png_image_write_to_memory(&image, encoded.data(), &size, 0, pixels.data(), 0, nullptr) != 0;
  require_of(path, written, "cannot write: ", std::string_view(image.message));
  io::ReplacingFile file(path);
  file.write(encoded.data(), static_cast<int64_t>(size));
  file.commit();
}

}  // namespace hem::detail

#else

namespace hem::detail {

DecodedImage read_png(const ImageSource& source) { fail_without_library(source.path, "libpng", "libpng-dev"); }
Array read_png_mask(const ImageSource& source) { return read_png(source).planes; }
void write_png(const Array&, const std::filesystem::path& path) { fail_without_library(path, "libpng", "libpng-dev"); }

}  // namespace hem::detail

#endif

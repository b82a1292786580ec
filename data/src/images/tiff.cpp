// A TIFF file is a chain of pages. Each has tags that describe its samples, and compressed strips or tiles of them.
// libtiff turns any page of up to 8 bits into RGBA. That would crush deeper ones, so for those it only decompresses.

#include "data/src/images/codecs.hpp"

#ifdef HEM_HAS_TIFF

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <span>

namespace hem::detail {
namespace {

using io::require_of;

// A file that is open at its first page, and whose messages are kept instead of printed.
class Tiff {
 public:
  explicit Tiff(const ImageSource& source) : source_(source) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_message, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_message, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), most_block_bytes());
    file_.reset(TIFFOpenExt(source.path.c_str(), "r", options.get()));
    check(file_ != nullptr);
  }
  Tiff(const Tiff&) = delete;
  Tiff& operator=(const Tiff&) = delete;

  TIFF* get() const { return file_.get(); }
  int64_t most_block_bytes() const { return 32 * source_.pixel_limit; }
  void check(bool succeeded) const {
    if (!succeeded) source_.fail("TIFF", false, cause_.data());
  }

  // T must be the type that libtiff gives the tag.
  template <class T = std::uint16_t>
  int64_t tag(std::uint32_t number, T if_absent = 0) const {
    TIFFGetFieldDefaulted(get(), number, &if_absent);
    return if_absent;
  }
  bool is_preview() const { return (tag<std::uint32_t>(TIFFTAG_SUBFILETYPE) & ~int64_t{FILETYPE_PAGE}) != 0; }

  // The meaning of the sample after the colours.
  int alpha() const {
    std::uint16_t count = 0;
    std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

 private:
  [[gnu::format(printf, 4, 0)]] static int keep_message(TIFF*, void* self, const char*, const char* format,
                                                        va_list values) {
    auto* const tiff = static_cast<Tiff*>(self);
    if (tiff != nullptr) static_cast<void>(std::vsnprintf(tiff->cause_.data(), tiff->cause_.size(), format, values));
    return 1;
  }

  const ImageSource& source_;
  std::array<char, 256> cause_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_{nullptr, TIFFClose};
};

struct Page {
  explicit Page(const Tiff& tiff)
      : height(tiff.tag<std::uint32_t>(TIFFTAG_IMAGELENGTH)),
        width(tiff.tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH)),
        bits(tiff.tag(TIFFTAG_BITSPERSAMPLE)),
        samples(tiff.tag(TIFFTAG_SAMPLESPERPIXEL)),
        model(tiff.tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC, samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB)),
        orientation(static_cast<int>(tiff.tag(TIFFTAG_ORIENTATION))),
        alpha(tiff.alpha()) {}

  bool is_grey() const { return model == PHOTOMETRIC_MINISBLACK || model == PHOTOMETRIC_MINISWHITE; }
  bool is_cmyk() const { return model == PHOTOMETRIC_SEPARATED; }
  int64_t colours() const { return is_grey() || model == PHOTOMETRIC_PALETTE ? 1 : is_cmyk() ? 4 : 3; }

  int64_t height;
  int64_t width;
  int64_t bits;
  int64_t samples;
  int64_t model;
  int orientation;
  int alpha;
};

Array read_bytes(const Tiff& tiff, const Page& page) {
  // libtiff multiplies colours by their alpha and rounds inks down, and Pillow does neither. It leaves the fourth
  // sample alone if that is said to be multiplied in already.
  const bool has_inks = page.is_cmyk() && page.samples == 4;
  if (has_inks) TIFFSetField(tiff.get(), TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB);
  const std::uint16_t multiplied = EXTRASAMPLE_ASSOCALPHA;
  if (has_inks || page.alpha == EXTRASAMPLE_UNASSALPHA) TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, 1, &multiplied);

  const int64_t area = page.height * page.width;
  const Array words = Array::empty({area}, DType::Int32);
  tiff.check(TIFFReadRGBAImageOriented(tiff.get(), page.width, page.height, words.data<std::uint32_t>(),
                                       page.orientation, /*stop_on_error=*/1) != 0);
  Array planes = Array::empty({3, page.height, page.width}, DType::UInt8);
  auto* target = planes.data<std::uint8_t>();
  for (int channel = 0; channel < 3; ++channel) {
    for (const std::uint32_t word : std::span(words.data<std::uint32_t>(), area)) {
      std::uint32_t value = word >> (8 * channel) & 255;
      const std::uint32_t fourth = TIFFGetA(word);
      if (has_inks) value = ((255 - value) * (255 - fourth) + 127) / 255;
      if (page.alpha == EXTRASAMPLE_ASSOCALPHA) value = fourth > 0 ? std::min(value * 255 / fourth, 255U) : 0;
      *target++ = static_cast<std::uint8_t>(value);
    }
  }
  return planes;
}

// Converts `count` samples, which lie `step` samples apart.
using Converter = void (*)(const std::byte* samples, int64_t step, float* target, int64_t count);

template <class T>
void convert(const std::byte* samples, int64_t step, float* target, int64_t count) {
  for (int64_t x = 0; x < count; ++x) target[x] = static_cast<float>(reinterpret_cast<const T*>(samples)[x * step]);
}

Converter converter_for(int64_t format, int64_t bits) {
  if (format == SAMPLEFORMAT_IEEEFP) return bits == 32 ? convert<float> : bits == 64 ? convert<double> : nullptr;
  if (format == SAMPLEFORMAT_INT) return bits == 16 ? convert<int16_t> : bits == 32 ? convert<int32_t> : nullptr;
  if (format == SAMPLEFORMAT_UINT) return bits == 16 ? convert<uint16_t> : bits == 32 ? convert<uint32_t> : nullptr;
  return nullptr;
}

DecodedImage read_deep_samples(const ImageSource& source, const Tiff& tiff, const Page& page) {
  const int64_t format = tiff.tag(TIFFTAG_SAMPLEFORMAT);
  const Converter converter = converter_for(format, page.bits);
  require_of(source.path, converter != nullptr && (page.is_grey() || page.model == PHOTOMETRIC_RGB), "its samples of ",
             page.bits, " bits are not grey or RGB, as integers of 16 or 32 bits or floats of 32 or 64");

  // A strip is a tile as wide as the page. A tile holds all samples of its pixels, or one of each.
  const bool is_tiled = TIFFIsTiled(tiff.get()) != 0;
  const bool is_planar = tiff.tag(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const int64_t tile_width = is_tiled ? tiff.tag<std::uint32_t>(TIFFTAG_TILEWIDTH) : page.width;
  const int64_t tile_height = is_tiled ? tiff.tag<std::uint32_t>(TIFFTAG_TILELENGTH)
                                       : std::min(tiff.tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), page.height);
  source.check_size(tile_height, tile_width, 0);
  const int64_t step = is_planar ? 1 : page.samples, sample_bytes = page.bits / 8;
  const int64_t row_bytes = tile_width * step * sample_bytes;
  const Array tile = Array::empty({tile_height, row_bytes}, DType::UInt8);
  const auto read_tile = [&](int64_t top, int64_t left, int64_t plane) {
    TIFF* const file = tiff.get();
    return is_tiled ? TIFFReadEncodedTile(file, TIFFComputeTile(file, left, top, 0, plane), tile.data(), tile.bytes())
                    : TIFFReadEncodedStrip(file, TIFFComputeStrip(file, top, plane), tile.data(), tile.bytes());
  };

  const Array planes = Array::empty({3, page.height, page.width}, DType::Float32);
  for (int64_t top = 0; top < page.height; top += tile_height) {
    const int64_t rows = std::min(tile_height, page.height - top);
    for (int64_t left = 0; left < page.width; left += tile_width) {
      for (int64_t channel = 0; channel < 3; ++channel) {
        const int64_t sample = page.is_grey() ? 0 : channel;
        if (channel == 0 || (is_planar && sample > 0)) tiff.check(read_tile(top, left, sample) >= rows * row_bytes);
        for (int64_t y = 0; y < rows; ++y) {
          converter(tile.data() + y * row_bytes + (is_planar ? 0 : sample * sample_bytes), step,
                    planes.data<float>() + (channel * page.height + top + y) * page.width + left,
                    std::min(tile_width, page.width - left));
        }
      }
    }
  }
  const int white = format == SAMPLEFORMAT_UINT && page.bits == 16 ? 65535 : 0;
  if (white > 0 && page.model == PHOTOMETRIC_MINISWHITE) {
    for (float& value : std::span(planes.data<float>(), planes.numel())) value = 65535 - value;
  }
  return {planes, white};
}

}  // namespace

DecodedImage read_tiff(const ImageSource& source) {
  const Tiff tiff(source);
  const Page page(tiff);
  require_of(source.path, !tiff.is_preview(), "its first page is only a preview, as in a camera's raw file");
  const bool may_have_alpha = page.colours() > 1 || page.alpha != EXTRASAMPLE_UNSPECIFIED;
  require_of(source.path, page.samples >= page.colours() && page.samples <= page.colours() + (may_have_alpha ? 1 : 0),
             "it has ", page.samples, " channels, and is neither grey, RGB nor CMYK; save such data as arrays");
  source.check_size(page.height, page.width, 0);
  if (tiff.tag(TIFFTAG_COMPRESSION) == COMPRESSION_NONE)
    source.check_size(page.height, page.width, page.height * page.width * page.bits / 8);

  DecodedImage image = page.bits <= 8 ? DecodedImage{read_bytes(tiff, page)} : read_deep_samples(source, tiff, page);
  image.orientation = page.orientation;
  while (!image.has_more_pages && TIFFReadDirectory(tiff.get()) != 0) image.has_more_pages = !tiff.is_preview();
  return image;
}

}  // namespace hem::detail

#else

namespace hem::detail {

DecodedImage read_tiff(const ImageSource& source) { fail_without_library(source.path, "libtiff", "libtiff-dev"); }

}  // namespace hem::detail

#endif

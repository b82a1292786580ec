// Chooses a decoder by a file's first bytes, and gives its pixels the orientation and the depth that were asked for.

#include "data/src/images/decode.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "data/src/text.hpp"

namespace hem::detail {
namespace {

using namespace std::string_view_literals;
using data::BitDepth;
using Decoder = DecodedImage (*)(const ImageSource&);

constexpr int64_t signature_bytes = 32;

// The two letters of BMP and Netpbm could start a text as well, so what follows them counts too.
Decoder decoder_for(std::string_view start) {
  const auto has = [&](std::size_t place, std::string_view bytes) {
    return start.substr(std::min(place, start.size())).starts_with(bytes);
  };
  if (has(0, "\x89PNG")) return read_png;
  if (has(0, "\xff\xd8\xff")) return read_jpeg;
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return read_bmp;
  if (has(0, "GIF87a") || has(0, "GIF89a")) return read_gif;
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv) || has(0, "MM\0+"sv)) return read_tiff;
  if (has(0, "RIFF") && has(8, "WEBP")) return read_webp;
  const std::size_t next = start.find_first_not_of(" \t\r\n", 2);
  const bool is_netpbm = next > 2 && next < start.size() && start[0] == 'P' && start[1] >= '1' && start[1] <= '6' &&
                         (is_digit(start[next]) || start[next] == '#');
  return is_netpbm ? read_netpbm : nullptr;
}

// EXIF's orientations 2 to 8 mirror the stored axes, and from 5 on swap them as well.
template <class T>
Array turned_upright(const Array& planes, int code) {
  const bool swaps = code >= 5;
  const bool mirrors_rows = code == 3 || code == 4 || code == 6 || code == 7;
  const bool mirrors_columns = code == 2 || code == 3 || code == 7 || code == 8;
  const int64_t height = planes.shape[1], width = planes.shape[2];
  Array result = planes.empty_like(swaps ? Shape{3, width, height} : planes.shape);
  const T* source = planes.data<T>();
  for (int64_t channel = 0; channel < 3; ++channel) {
    T* plane = result.data<T>() + channel * height * width;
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

// The data is crushed if values are clipped, or all shrink to nearly black, or different ones are merged and at most 64
// levels are left. Where most pixels are merged, a few far brighter ones, such as a burnt-in label's, do not excuse
// that.
Picture narrowed(const DecodedImage& image) {
  const double white = image.white;
  const auto level_of = [&](double value) {
    if (white == 65535) return std::floor(value / 256);
    return white > 0 ? std::nearbyint(value / white * 255) : std::floor(value);
  };
  const Array bytes = Array::empty(image.planes.shape, DType::UInt8);
  auto* target = bytes.data<std::uint8_t>();
  std::array<float, 256> value_at{};
  value_at.fill(NAN);
  int darkest = 255, brightest = 0;
  bool clips = false, shrinks = false;
  int64_t merges = 0;
  for (const float value : std::span(image.planes.data<float>(), image.planes.numel())) {
    const double exact = level_of(value);
    const int level = exact > 0 ? static_cast<int>(std::min(exact, 255.0)) : 0;
    clips = clips || level != exact;
    shrinks = shrinks || level < double{value};
    merges += value_at[level] != value && !std::isnan(value_at[level]) ? 1 : 0;
    value_at[level] = value;
    darkest = std::min(darkest, level);
    brightest = std::max(brightest, level);
    *target++ = static_cast<std::uint8_t>(level);
  }
  const auto levels = std::ranges::count_if(value_at, [](float value) { return !std::isnan(value); });
  const bool is_crushed = clips || (shrinks && brightest < 16) || (merges > 0 && brightest - darkest < 64) ||
                          (2 * merges > bytes.numel() && levels <= 64);
  return {bytes, is_crushed ? Narrowing::Crushing : Narrowing::Fair, image.has_more_pages};
}

Array widened(const Array& bytes) {
  Array values = Array::empty(bytes.shape, DType::Float32);
  std::copy_n(bytes.data<std::uint8_t>(), bytes.numel(), values.data<float>());
  return values;
}

}  // namespace

bool has_image_signature(const std::filesystem::path& path) {
  return decoder_for(first_bytes(path, signature_bytes)) != nullptr;
}

Picture read_image(const ImageSource& source, const data::ImageOptions& options) {
  const std::string start = first_bytes(source.path, signature_bytes);
  const Decoder decode = decoder_for(start);
  if (decode == nullptr) {
    fail(source.path.string(), ": not a ", image_formats, " file: it ",
         start.empty() ? "is empty" : text("starts with ", io::Quoted{start}));
  }
  DecodedImage image = decode(source);
  const bool is_bytes = image.planes.dtype == DType::UInt8;
  // In TIFF the orientation is a part of the format, so Pillow always follows it.
  if (image.orientation != 1 && (options.exif_orientation || decode == read_tiff))
    image.planes = (is_bytes ? turned_upright<std::uint8_t> : turned_upright<float>)(image.planes, image.orientation);
  switch (options.bit_depth) {
    case BitDepth::Auto:
    case BitDepth::Eight:
      return is_bytes ? Picture{image.planes, Narrowing::None, image.has_more_pages} : narrowed(image);
    case BitDepth::Full:
      return {is_bytes ? widened(image.planes) : image.planes, Narrowing::None, image.has_more_pages};
  }
  unhandled("BitDepth", options.bit_depth);
}

void refuse_crushed(const std::filesystem::path& path) {
  fail(path.string(),
       ": its samples have 16 bits or more, and cutting them to 8 would crush the data; set the bit_depth option to "
       "BitDepth::Full to keep them, or to BitDepth::Eight to cut them all the same");
}

}  // namespace hem::detail

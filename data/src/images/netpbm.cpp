// A PBM, PGM or PPM file is "P" and a digit for its kind, then the width, the height and, except in a PBM, the value of
// white, all as text. The samples follow uncompressed: as text in the kinds 1 to 3, and as big-endian bytes in 4 to 6.
// stb_image is not used for these: it lacks the text kinds, ignores the value of white, and swaps the bytes of 16 bits.

#include <algorithm>
#include <charconv>

#include "data/src/images/codecs.hpp"

namespace hem::detail {
namespace {

class Scanner {
 public:
  Scanner(const ImageSource& source, std::string_view bytes) : source_(source), rest_(bytes) {}

  int byte() {
    if (rest_.empty()) source_.fail("Netpbm", true, "");
    const int value = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  // The next number in the text, past spaces and comments.
  int number(std::size_t most_digits = 9) {
    const auto skip_to = [&](std::size_t place) { rest_.remove_prefix(std::min(place, rest_.size())); };
    for (skip_to(rest_.find_first_not_of(spaces)); rest_.starts_with('#'); skip_to(rest_.find_first_not_of(spaces)))
      skip_to(rest_.find_first_of("\r\n"));
    unsigned value = 0;
    const std::string_view digits = rest_.substr(0, most_digits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc()) source_.fail("Netpbm", rest_.empty(), "a number is missing");
    skip_to(end - rest_.data());
    return static_cast<int>(value);
  }

 private:
  static constexpr std::string_view spaces = " \t\r\n\v\f";

  const ImageSource& source_;
  std::string_view rest_;
};

}  // namespace

DecodedImage read_netpbm(const ImageSource& source) {
  const std::string bytes = source.all_bytes();
  Scanner scanner(source, bytes);
  scanner.byte();
  const int kind = scanner.number();
  const bool is_text = kind <= 3, is_bitmap = kind % 3 == 1, is_colour = kind % 3 == 0;
  const int64_t width = scanner.number(), height = scanner.number(), area = height * width;
  const int white = is_bitmap ? 1 : scanner.number();
  if (white < 1 || white > 65535) source.fail("Netpbm", false, "the value of white must be from 1 to 65535");
  source.check_size(height, width, is_bitmap ? area / 8 : area);
  scanner.byte();

  int bits = 0;  // of a PBM, in which each row starts a new byte and 1 is black
  const auto next_sample = [&](int64_t x) {
    if (is_text) return is_bitmap ? int{scanner.number(1) == 0} : scanner.number();
    if (is_bitmap) {
      bits = x % 8 == 0 ? scanner.byte() : bits << 1;
      return int{(bits & 128) == 0};
    }
    const int first = scanner.byte();
    return white > 255 ? first << 8 | scanner.byte() : first;
  };
  const Array planes = Array::empty({3, height, width}, white == 255 ? DType::UInt8 : DType::Float32);
  const auto fill = [&]<class T>(T* red) {
    for (int64_t pixel = 0; pixel < area; ++pixel) {
      for (int channel = 0, value = 0; channel < 3; ++channel) {
        if (channel == 0 || is_colour) value = next_sample(pixel % width);
        if (value > white) source.fail("Netpbm", false, "a sample is above the value of white");
        red[channel * area + pixel] = static_cast<T>(value);
      }
    }
  };
  white == 255 ? fill(planes.data<std::uint8_t>()) : fill(planes.data<float>());
  return {.planes = planes, .white = white};
}

}  // namespace hem::detail

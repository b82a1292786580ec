// EXIF data has the layout of a TIFF file. Its header is "II" for little-endian or "MM" for big-endian numbers, the
// number 42, and the offset of the first directory. A directory is a count followed by entries of 12 bytes: a tag, a
// type, a number of values, and the value itself if it fits in four bytes. The orientation is an entry of the first
// directory, so no other is read.

#include "data/src/images/exif.hpp"

#include <algorithm>
#include <string_view>

namespace hem::detail {

int exif_orientation(std::span<const std::uint8_t> tiff) {
  constexpr std::string_view prefix("Exif\0\0", 6);
  if (tiff.size() >= prefix.size() && std::ranges::equal(tiff.first(prefix.size()), prefix))
    tiff = tiff.subspan(prefix.size());
  const std::int64_t size = std::ssize(tiff);
  if (size < 8 || tiff[0] != tiff[1] || (tiff[0] != 'I' && tiff[0] != 'M')) return 1;
  const auto number = [&](std::int64_t place, int bytes) {
    std::int64_t value = 0;
    for (int byte = 0; byte < bytes; ++byte)
      value = value << 8 | tiff[place + (tiff[0] == 'M' ? byte : bytes - 1 - byte)];
    return value;
  };
  const std::int64_t directory = number(4, 4);
  if (number(2, 2) != 42 || directory + 2 > size) return 1;

  constexpr std::int64_t entry_size = 12, orientation_tag = 0x0112, long_type = 4;
  const std::int64_t end = directory + 2 + entry_size * number(directory, 2);
  for (std::int64_t entry = directory + 2; entry < end && entry + entry_size <= size; entry += entry_size) {
    if (number(entry, 2) != orientation_tag) continue;
    const std::int64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace hem::detail

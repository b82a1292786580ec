#include "io/src/elements.hpp"

#include <algorithm>
#include <cstring>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::io {
namespace {

// Widens in place. It goes from the last element to the first, so that none is overwritten before it is read.
template <class Narrow, class Wide>
void widen(std::byte* bytes, int64_t count) {
  for (int64_t index = count - 1; index >= 0; --index) {
    Narrow narrow = 0;
    std::memcpy(&narrow, bytes + index * sizeof(Narrow), sizeof(Narrow));
    const Wide wide = narrow;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
    std::memcpy(bytes + index * sizeof(Wide), &wide, sizeof(Wide));
  }
}

}  // namespace

void decode_elements(const Array& array, StoredType type, std::endian order) {
  std::byte* const bytes = array.data();
  const int64_t count = array.numel();
  if (order == std::endian::big && type.size > 1) {
    for (int64_t index = 0; index < count; ++index)
      std::reverse(bytes + index * type.size, bytes + (index + 1) * type.size);
  }
  if (type == stored::int8) widen<std::int8_t, std::int32_t>(bytes, count);
  if (type == stored::int16) widen<std::int16_t, std::int32_t>(bytes, count);
  if (type == stored::uint16) widen<std::uint16_t, std::int32_t>(bytes, count);
  if (type == stored::uint32) widen<std::uint32_t, int64_t>(bytes, count);
  if (type == stored::boolean) {
    auto* const flags = array.data<std::uint8_t>();
    std::transform(flags, flags + count, flags, [](std::uint8_t byte) { return byte != 0; });
  }
  if (type == stored::uint64) {
    const auto* const values = array.data<std::uint64_t>();
    for (int64_t index = 0; index < count; ++index)
      require(values[index] <= INT64_MAX, "element ", index, " is the uint64 ", values[index], ", too large for int64");
  }
}

Array rows_on_cpu(const Array& array) { return to_device(contiguous(array), Device::cpu()); }

std::string little_endian(std::uint64_t number, int bytes) {
  std::string result(bytes, '\0');
  std::memcpy(result.data(), &number, bytes);
  return result;
}

}  // namespace hem::detail::io

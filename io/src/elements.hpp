#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "framework/src/array.hpp"

namespace hem::detail::io {

static_assert(std::endian::native == std::endian::little, "the readers and writers assume a little-endian machine");

// An element type as files store it. `dtype` is the one that it is read into, and `size` its bytes in the file, which
// are fewer than the dtype's for the integers that are widened.
struct StoredType {
  DType dtype;
  int64_t size;
  bool is_unsigned = false;

  bool operator==(const StoredType&) const = default;
};

namespace stored {
inline constexpr StoredType boolean{DType::Bool, 1};
inline constexpr StoredType int8{DType::Int32, 1};
inline constexpr StoredType int16{DType::Int32, 2};
inline constexpr StoredType int32{DType::Int32, 4};
inline constexpr StoredType int64{DType::Int64, 8};
inline constexpr StoredType uint8{DType::UInt8, 1, true};
inline constexpr StoredType uint16{DType::Int32, 2, true};
inline constexpr StoredType uint32{DType::Int64, 4, true};
inline constexpr StoredType uint64{DType::Int64, 8, true};
inline constexpr StoredType float16{DType::Float16, 2};
inline constexpr StoredType bfloat16{DType::BFloat16, 2};
inline constexpr StoredType float32{DType::Float32, 4};
inline constexpr StoredType float64{DType::Float64, 8};
}  // namespace stored

// A row of a format's table of types.
struct NamedType {
  std::string_view name;
  StoredType type;
};

// Converts the raw bytes of a file, which the caller has read to the start of the dense array, in place: it swaps the
// byte order, widens narrow integers, and makes each bool 0 or 1. Throws for a uint64 that Int64 cannot hold.
void decode_elements(const Array& array, StoredType type, std::endian order);

// The elements as files store them, from any strides and device.
Array rows_on_cpu(const Array& array);
// They last as long as the array.
inline std::string_view bytes_of(const Array& rows) {
  return {rows.data<char>(), static_cast<std::size_t>(rows.bytes())};
}
// The lowest bytes of a number.
std::string little_endian(std::uint64_t number, int bytes);

}  // namespace hem::detail::io

#pragma once

#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace hem {

/// Element types, in the order of promotion. Float16 and BFloat16 are storage types: their arithmetic runs in Float32.
enum class DType : std::uint8_t { Bool, UInt8, Int32, Int64, Float16, BFloat16, Float32, Float64 };

/// True for the two half types as well.
constexpr bool is_floating_point(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int32:
    case DType::Int64:
      return false;
    case DType::Float16:
    case DType::BFloat16:
    case DType::Float32:
    case DType::Float64:
      return true;
  }
  return false;
}

/// Bytes in one element; 0 for a number that was cast to DType and is none of the eight.
constexpr std::int64_t element_size(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
      return 1;
    case DType::Float16:
    case DType::BFloat16:
      return 2;
    case DType::Int32:
    case DType::Float32:
      return 4;
    case DType::Int64:
    case DType::Float64:
      return 8;
  }
  return 0;
}

/// The type of a result computed from both, by PyTorch's rule.
constexpr DType promote_types(DType a, DType b) {
  if ((a == DType::Float16 && b == DType::BFloat16) || (a == DType::BFloat16 && b == DType::Float16))
    return DType::Float32;
  return a > b ? a : b;
}

/// The DType whose elements are the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::UInt8;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::Float64;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                  "hem's element types are bool, uint8_t, int32_t, int64_t, float and double");
    return sizeof(T) == 4 ? DType::Int32 : DType::Int64;
  }
}

/// Prints PyTorch's name, such as `float32`.
std::ostream& operator<<(std::ostream& stream, DType dtype);

}  // namespace hem

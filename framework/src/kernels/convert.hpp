#pragma once

#include <cstring>
#include <hem/scalar.hpp>
#include <type_traits>

#include "framework/src/kernels/dtype_dispatch.hpp"

namespace hem::detail {

template <class To, class From>
HEM_PORTABLE To same_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// `condition ? if_true : if_false`, in a form that no compiler makes a branch of.
HEM_PORTABLE inline std::uint32_t select_bits(bool condition, std::uint32_t if_true, std::uint32_t if_false) {
  return if_false ^ ((if_true ^ if_false) & (0U - static_cast<std::uint32_t>(condition)));
}

// IEEE half precision: 5 bits of exponent and 10 of fraction. Both half types round to the nearest, and ties to even.
struct Float16 {
  std::uint16_t bits;

  // Both conversions compute every case and then pick one, so that a loop over them is vectorised.
  HEM_PORTABLE static Float16 nearest(float value) {
    const auto all = same_bits<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7FFFFFFFU;
    // Below 2^-14 the spacing is 2^-24, as it is for floats just above 0.5: the addition does the rounding.
    const std::uint32_t subnormal = same_bits<std::uint32_t>(same_bits<float>(magnitude) + 0.5F) - 0x3F000000U;
    const std::uint32_t rebiased = magnitude - ((127U - 15U) << 23);
    const std::uint32_t normal = lesser((rebiased + 0xFFFU + ((rebiased >> 13) & 1U)) >> 13, 0x7C00U);
    const std::uint32_t result =
        select_bits(magnitude < 0x38800000U, subnormal, select_bits(magnitude > 0x7F800000U, 0x7E00U, normal));
    return {static_cast<std::uint16_t>(((all >> 16) & 0x8000U) | result)};
  }

  HEM_PORTABLE float widened() const {
    const std::uint32_t all = bits;
    const std::uint32_t magnitude = all & 0x7FFFU;
    const auto subnormal = same_bits<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const std::uint32_t normal = (magnitude << 13) + (select_bits(magnitude >= 0x7C00U, 255U - 31U, 127U - 15U) << 23);
    return same_bits<float>(((all & 0x8000U) << 16) | select_bits(magnitude < 0x400U, subnormal, normal));
  }
};

// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  HEM_PORTABLE static BFloat16 nearest(float value) {
    const auto all = same_bits<std::uint32_t>(value);
    const std::uint32_t rounded = (all + 0x7FFFU + ((all >> 16) & 1U)) >> 16;
    return {static_cast<std::uint16_t>(select_bits((all & 0x7FFFFFFFU) > 0x7F800000U, 0x7FC0U, rounded))};
  }

  HEM_PORTABLE float widened() const { return same_bits<float>(static_cast<std::uint32_t>(bits) << 16); }
};

template <class T>
inline constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// A cast that is defined for every value: reals saturate to int64 (NaN to 0), and integers wrap.
template <class To, class From>
HEM_PORTABLE To convert(From value) {
  if constexpr (is_half<From>) {
    return convert<To>(value.widened());
  } else if constexpr (is_half<To>) {
    return To::nearest(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (value > From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `body` with a value of the C++ type that stores `dtype`.
template <class Body>
HEM_PORTABLE auto with_stored_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::Bool:
      return body(bool{});
    case DType::UInt8:
      return body(std::uint8_t{});
    case DType::Int32:
      return body(std::int32_t{});
    case DType::Int64:
      return body(int64_t{});
    case DType::Float16:
      return body(Float16{});
    case DType::BFloat16:
      return body(BFloat16{});
    case DType::Float32:
      return body(float{});
    case DType::Float64:
      return body(double{});
  }
  unhandled("DType", dtype);
}

// A pointer to elements whose dtype is known only at run time. Loads and stores convert.
struct Elements {
  void* data;
  DType dtype;

  template <class T>
  HEM_PORTABLE T load(int64_t index) const {
    return with_stored_type(dtype,
                            [&](auto stored) { return convert<T>(static_cast<const decltype(stored)*>(data)[index]); });
  }

  template <class T>
  HEM_PORTABLE void store(int64_t index, T value) const {
    with_stored_type(
        dtype, [&](auto stored) { static_cast<decltype(stored)*>(data)[index] = convert<decltype(stored)>(value); });
  }
};

// The bytes of `value` as an element of `dtype`, in an integer of that width.
template <class Bits>
Bits bits_of(const Scalar& value, DType dtype) {
  alignas(8) unsigned char bytes[8] = {};
  const Elements element{bytes, dtype};
  if (is_floating_point(value.dtype())) {
    element.store(0, value.to<double>());
  } else {
    element.store(0, value.to<int64_t>());
  }
  Bits bits = 0;
  memcpy(&bits, bytes, sizeof(bits));
  return bits;
}

}  // namespace hem::detail

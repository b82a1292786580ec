#include <array>
#include <charconv>
#include <cmath>
#include <hem/scalar.hpp>
#include <limits>

#include "framework/src/check.hpp"

namespace hem {

bool Scalar::fits(DType dtype) const {
  const auto value = to<double>();
  const auto below = [value](double largest) { return !std::isfinite(value) || std::abs(value) <= largest; };
  switch (dtype) {
    case DType::UInt8:
      return value >= 0 && value <= 255;
    case DType::Int32:
      return value >= -0x1p31 && value <= 0x1p31 - 1;
    case DType::Int64:
      return dtype_ != DType::Float64 || (value >= -0x1p63 && value < 0x1p63);
    case DType::Float16:
      return below(65504);
    case DType::BFloat16:
      return below(0x1.fep127);
    case DType::Float32:
      return below(std::numeric_limits<float>::max());
    case DType::Bool:
    case DType::Float64:
      return true;
  }
  detail::unhandled("DType", dtype);
}

void Scalar::refuse_unsigned(std::uint64_t value) { detail::fail("the number ", value, " does not fit int64"); }

int64_t Scalar::truncated() const {
  detail::require(fits(DType::Int64), "the number ", *this, " does not fit an integer type");
  return static_cast<int64_t>(real_);
}

std::ostream& operator<<(std::ostream& stream, const Scalar& scalar) {
  if (scalar.dtype() == DType::Bool) return stream << (scalar.to<bool>() ? "True" : "False");
  if (scalar.dtype() == DType::Int64) return stream << std::to_string(scalar.to<int64_t>());
  const auto value = scalar.to<double>();
  if (std::isnan(value)) return stream << "nan";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 40> buffer{};
  const char* end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                                  fixed ? std::chars_format::fixed : std::chars_format::scientific)
                        .ptr;
  const std::string_view digits(buffer.data(), end);
  return stream << digits << (fixed && digits.find('.') == std::string_view::npos ? ".0" : "");
}

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return stream << "bool";
    case DType::UInt8:
      return stream << "uint8";
    case DType::Int32:
      return stream << "int32";
    case DType::Int64:
      return stream << "int64";
    case DType::Float16:
      return stream << "float16";
    case DType::BFloat16:
      return stream << "bfloat16";
    case DType::Float32:
      return stream << "float32";
    case DType::Float64:
      return stream << "float64";
  }
  detail::unhandled("DType", dtype);
}

}  // namespace hem

#pragma once

#include <concepts>
#include <cstdint>
#include <hem/dtype.hpp>
#include <iosfwd>

namespace hem {

/// A bool, an int64 or a double, held exactly. Any C++ number converts to it.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value)
      : integer_(static_cast<std::int64_t>(value)), dtype_(std::same_as<T, bool> ? DType::Bool : DType::Int64) {
    if (value > 0 && integer_ < 0) refuse_unsigned(static_cast<std::uint64_t>(value));
  }
  template <std::floating_point T>
  Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::Float64) {}

  /// Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }
  /// Whether the value is within the range of `dtype`. Infinities and NaN fit the floating types.
  bool fits(DType dtype) const;

  /// Converts as a cast does; a number that is not whole is truncated toward zero for an integer type.
  template <class T>
  T to() const {
    if (dtype_ != DType::Float64) return static_cast<T>(integer_);
    if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return static_cast<T>(truncated());
    } else {
      return static_cast<T>(real_);
    }
  }

 private:
  [[noreturn]] static void refuse_unsigned(std::uint64_t value);
  std::int64_t truncated() const;

  std::int64_t integer_ = 0;
  double real_ = 0;
  DType dtype_;
};

/// Prints as Python does: `True`, `3`, `3.0`, `1e-05`.
std::ostream& operator<<(std::ostream& stream, const Scalar& scalar);

}  // namespace hem

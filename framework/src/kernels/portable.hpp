#pragma once

// The headers of this folder hold the formulas that both back ends use.

#include <cstdint>
#include <hem/dtype.hpp>

#ifdef __CUDACC__
#define HEM_PORTABLE __host__ __device__
#else
#define HEM_PORTABLE
#endif

namespace hem::detail {

using std::int64_t;

template <class T>
HEM_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HEM_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

HEM_PORTABLE constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
HEM_PORTABLE constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// Takes the last digit off a mixed-radix index. 64-bit division is several times slower, above all on a GPU.
HEM_PORTABLE inline int64_t unravel(int64_t& index, int64_t radix) {
  const int64_t whole = index;
  index = ((whole | radix) >> 32) == 0 ? static_cast<std::uint32_t>(whole) / static_cast<std::uint32_t>(radix)
                                       : whole / radix;
  return whole - index * radix;
}

// Calls `body` with a value of the C++ type of Float32 or Float64.
template <class Body>
void with_real_type(DType dtype, const Body& body) {
  if (dtype == DType::Float32) return body(float{});
  body(double{});
}

// The same for the three types that arithmetic runs in.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  if (dtype == DType::Int64) return body(int64_t{});
  with_real_type(dtype, body);
}

// The same for an unsigned integer as wide as the dtype, for kernels that only move elements.
template <class Body>
void with_bits_type(DType dtype, const Body& body) {
  if (element_size(dtype) == 1) return body(std::uint8_t{});
  if (element_size(dtype) == 2) return body(std::uint16_t{});
  if (element_size(dtype) == 4) return body(std::uint32_t{});
  body(std::uint64_t{});
}

// The type that holds every value of `dtype` and that its arithmetic runs in.
constexpr DType compute_type(DType dtype) {
  if (!is_floating_point(dtype)) return DType::Int64;
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

}  // namespace hem::detail

#pragma once

// From a DType, which is known at run time, to a C++ type. Each `with_..._type` calls `body` with a value of that
// type, as in `with_real_type(dtype, [&]<class T>(T) { ... })`, and throws for a dtype that it does not cover.

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// The type that holds every value of `dtype` and that its arithmetic runs in.
inline DType compute_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int32:
    case DType::Int64:
      return DType::Int64;
    case DType::Float16:
    case DType::BFloat16:
    case DType::Float32:
      return DType::Float32;
    case DType::Float64:
      return DType::Float64;
  }
  unhandled("DType", dtype);
}

[[noreturn]] void refuse_dtype(DType dtype, const char* wanted);

// float or double.
template <class Body>
void with_real_type(DType dtype, const Body& body) {
  if (dtype == DType::Float32) return body(float{});
  if (dtype == DType::Float64) return body(double{});
  refuse_dtype(dtype, "float32 or float64");
}

// One of the three results of `compute_type`.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  if (dtype == DType::Float32) return body(float{});
  if (dtype == DType::Float64) return body(double{});
  if (dtype == DType::Int64) return body(int64_t{});
  refuse_dtype(dtype, "float32, float64 or int64");
}

// An unsigned integer as wide as the dtype, for kernels that only move elements.
template <class Body>
void with_bits_type(DType dtype, const Body& body) {
  const int64_t size = element_size(dtype);
  if (size == 1) return body(std::uint8_t{});
  if (size == 2) return body(std::uint16_t{});
  if (size == 4) return body(std::uint32_t{});
  if (size == 8) return body(std::uint64_t{});
  unhandled("DType", dtype);
}

}  // namespace hem::detail

#pragma once

// Single numbers in the state of an optimizer, a schedule or a loader.

#include <hem/ops/creation.hpp>
#include <hem/state_dict.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {

// A tensor of rank 0 that loses nothing: Int64 for a bool or an integer, and Float64 for a real number.
inline Tensor field(Scalar value) { return full({}, value, {.dtype = std::max(value.dtype(), DType::Int64)}); }

inline const Tensor& checked_field(const StateDict& state, const std::string& name, DType dtype) {
  const Tensor& value = state.at(name);
  require(value.dim() == 0 && value.dtype() == dtype, '"', name, "\" must be one ", dtype, ", got ", value.dtype(), " ",
          value.shape());
  return value;
}

inline double real_field(const StateDict& state, const std::string& name) {
  return checked_field(state, name, DType::Float64).item<double>();
}
inline int64_t integer_field(const StateDict& state, const std::string& name) {
  return checked_field(state, name, DType::Int64).item<int64_t>();
}

// An integer from 0 to max_extent.
inline int64_t count_field(const StateDict& state, const std::string& name) {
  const int64_t value = integer_field(state, name);
  require(value >= 0 && value <= max_extent, '"', name, "\" is out of range: ", value);
  return value;
}

}  // namespace hem::detail

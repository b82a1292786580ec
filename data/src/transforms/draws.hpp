#pragma once

// The random numbers of the transforms. Their kinds and their order are fixed, since a saved loader relies on them.

#include <cmath>
#include <hem/ops/creation.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {

// From 0, and below 1.
inline double draw_uniform(Generator& generator) {
  return rand({}, {.dtype = DType::Float64}, generator).item<double>();
}

inline int64_t draw_below(int64_t count, Generator& generator) {
  return randint(0, count, {}, {}, generator).item<int64_t>();
}

struct UniformRange {
  double least;
  double most;

  double draw(Generator& generator) const { return least + (most - least) * draw_uniform(generator); }
};

// An option that is {least, most}, or one number for both.
inline UniformRange range_of(const char* op, const char* name, const OneOrList<double>& option) {
  const std::vector<double> ends = expand_option(op, name, option, 2);
  require(std::isfinite(ends[1] - ends[0]) && ends[0] <= ends[1], op, ": ", name,
          " must be a finite range {least, most}, got {", ends[0], ", ", ends[1], "}");
  return {ends[0], ends[1]};
}

// An option that is {least, most}, or one number for the reach to both sides of `middle`.
inline UniformRange range_around(double middle, const char* op, const char* name, const OneOrList<double>& option) {
  if (option.is_list()) return range_of(op, name, option);
  const double reach = option.values().front();
  require(reach >= 0, op, ": ", name, " as one number must not be negative, got ", reach);
  return range_of(op, name, {middle - reach, middle + reach});
}

}  // namespace hem::detail

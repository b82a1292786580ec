#pragma once

#include <hem/metrics.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {

struct Reading {
  int64_t step;
  double value;
};

// One metric's readings, by rising step. There is at least one.
struct Series {
  std::string name;
  std::vector<Reading> readings = {};
};

inline void require_one_value(const char* owner, const Metric& metric) {
  const Tensor& tensor = metric.value.tensor();
  if (tensor.defined() && tensor.numel() != 1)
    fail(owner, ": \"", metric.name, "\" must have one element, got shape ", tensor.shape(), "; take its mean");
}

inline double read_value(const TensorOrScalar& value) {
  return value.tensor().defined() ? value.tensor().item<double>() : value.scalar().to<double>();
}

}  // namespace hem::detail

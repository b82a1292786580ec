#pragma once

#include <hem/nn/module.hpp>

namespace hem::nn {

// A registered parameter or buffer.
struct Module::Slot {
  std::string name;
  Tensor tensor;
  bool is_parameter;
};

}  // namespace hem::nn

namespace hem::detail {

inline std::string dotted(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + "." + name;
}

}  // namespace hem::detail

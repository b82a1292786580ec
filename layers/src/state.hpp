#pragma once

#include <hem/nn/module.hpp>

namespace hem::detail {

// A load that has been checked, and whose values have been converted. Nothing has been written yet.
struct PreparedLoad {
  // `own` holds the targets, and `owner` names them in an error.
  PreparedLoad(const StateDict& own, const std::string& owner, const StateDict& state, const nn::LoadOptions& options);
  // Writes the values, which cannot fail.
  void operator()() const;

  nn::LoadResult result;
  std::vector<std::pair<Tensor, Tensor>> copies;  // target and value
};

}  // namespace hem::detail

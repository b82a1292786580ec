#pragma once

#include <string>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail {

// Every class up to the largest label gets a name, so one stray number must not ask for billions.
inline constexpr int64_t max_classes = 1'000'000;

struct LabelledImages {
  Array images;                          // (N, C, H, W)
  Array labels;                          // Int64 (N), or undefined
  std::vector<std::string> class_names;  // empty if the labels are plain numbers
};

}  // namespace hem::detail

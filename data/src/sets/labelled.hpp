#pragma once

#include <string>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail {

// Labels must be below this. Every class up to the largest label gets a name, so without a limit one stray number could
// ask for billions of strings.
inline constexpr int64_t max_classes = 1'000'000;

// What the CIFAR and CSV parsers give. It holds Arrays, so that the fuzzers can link those parsers without Tensor.
struct LabelledImages {
  Array images;                          // (N, C, H, W)
  Array labels;                          // Int64 (N), or undefined
  std::vector<std::string> class_names;  // empty if the labels are plain numbers
};

}  // namespace hem::detail

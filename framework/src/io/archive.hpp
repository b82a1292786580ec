#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail::io {

// What a file of named arrays holds.
struct Archive {
  std::vector<std::pair<std::string, Array>> arrays;
  std::map<std::string, std::string> metadata;
};

}  // namespace hem::detail::io

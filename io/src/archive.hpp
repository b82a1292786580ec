#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail::io {

// What a file of named arrays holds.
// Whether the array of that name is needed.
using NameFilter = std::function<bool(const std::string&)>;

struct Archive {
  std::vector<std::pair<std::string, Array>> arrays;
  std::map<std::string, std::string> metadata;
};

}  // namespace hem::detail::io

#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail::io {

// Says whether the caller needs the array of that name. An empty filter accepts every name.
using NameFilter = std::function<bool(const std::string&)>;

// What a file of named arrays holds.
struct Archive {
  std::vector<std::pair<std::string, Array>> arrays;
  std::map<std::string, std::string> metadata;
};

}  // namespace hem::detail::io

#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail::io {

// The name under which a file keeps its metadata. No array that hem writes may have it.
inline constexpr const char* metadata_name = "__metadata__";

// Says whether the caller needs the array of that name. An empty filter accepts every name.
using NameFilter = std::function<bool(const std::string&)>;

using Metadata = std::map<std::string, std::string>;

// What a file of named arrays holds.
struct Archive {
  // Lists a part of the file that is not among the arrays, in the metadata under "skipped".
  void note_skipped(std::string_view name) {
    std::string& names = metadata["skipped"];
    names.append(names.empty() ? "" : ", ").append(name);
  }

  std::vector<std::pair<std::string, Array>> arrays;
  Metadata metadata;
};

}  // namespace hem::detail::io

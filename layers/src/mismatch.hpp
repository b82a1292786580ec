#pragma once

// The lines of the error for a state that does not fit a model. Each starts with a line break.

#include <hem/nn/module.hpp>
#include <string>
#include <vector>

namespace hem::detail {

// The first few items and the number of the rest, or nothing if there are none.
std::string listed_briefly(const char* title, const std::vector<std::string>& items);
// The missing and the unexpected keys, and the change of prefix that would mend most of them.
std::string describe_key_mismatch(const nn::LoadResult& keys, const StateDict& given, const StateDict& own);

}  // namespace hem::detail

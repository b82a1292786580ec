#pragma once

#include <functional>
#include <hem/data/dataset.hpp>

namespace hem::detail {

// Stacks `get(index)` for each index, and names the sample that does not fit.
data::Batch collate(const std::vector<int64_t>& indices, const std::function<data::Sample(int64_t)>& get);

}  // namespace hem::detail

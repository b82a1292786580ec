#pragma once

#include <functional>
#include <hem/data/dataset.hpp>

namespace hem::detail {

// Stacks `get(index)` for each index into a batch. If a sample's shape or dtype differs from the first's, the error
// gives its index.
data::Batch collate(const Tensor& indices, const std::function<data::Sample(int64_t)>& get);

}  // namespace hem::detail

#pragma once

#include <functional>
#include <hem/data/loader.hpp>

namespace hem::detail {

// Makes a batch of `get(index)` for each index, with `join` if there is one. Otherwise it stacks them, and if a sample
// does not agree with the first, the error gives its index.
data::Batch collate(const Tensor& indices, const std::function<data::Sample(int64_t)>& get,
                    const data::Collate& join = {});

}  // namespace hem::detail

#pragma once

#include <deque>
#include <string>
#include <vector>

#include "io/src/torch_tensor.hpp"

namespace hem::detail::io {

struct TorchContents {
  std::deque<TorchTensor> tensors;   // in order, under dotted names
  std::vector<std::string> skipped;  // the names of the parts that hold other tensors, or NumPy arrays
};

// Searches the containers, modules and other objects of a pickle.
TorchContents find_torch_tensors(const Pickle& pickle);

}  // namespace hem::detail::io

#pragma once

#include <deque>
#include <string>

#include "io/src/elements.hpp"
#include "io/src/pickle.hpp"

namespace hem::detail::io {

// A tensor as PyTorch's pickle describes it: a view that is known to lie inside a storage of the stated size.
struct TorchTensor {
  std::string name;
  std::string storage_key;
  int64_t storage_bytes;
  StoredType type;
  int64_t offset;
  Shape shape;
  Shape strides;
};

// The tensors in nested dicts, lists and tuples, in order, under dotted names. All else is passed over, except that a
// module or a kind of tensor that hem lacks is an error.
std::deque<TorchTensor> find_torch_tensors(const Pickle& pickle);

}  // namespace hem::detail::io

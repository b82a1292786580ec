#pragma once

#include <hem/tensor.hpp>

namespace hem::data {

struct Sample {
  Tensor input;
  Tensor target;  ///< a label of rank 0, a mask, or anything else
};

/// Numbered samples. Override `size` and `get`; a loader with workers calls `get` from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual Sample get(int64_t index) const = 0;
};

}  // namespace hem::data

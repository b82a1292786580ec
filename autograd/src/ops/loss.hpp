#pragma once

#include <hem/ops/loss.hpp>

#include "autograd/src/op.hpp"

namespace hem::detail {

inline int64_t batch_size(const Tensor& x) { return x.dim() > 0 ? x.size(0) : 1; }

inline Tensor reduced(const Tensor& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::None:
      return losses;
    case Reduction::Mean:
      return losses.mean();
    case Reduction::Sum:
      return losses.sum();
    case Reduction::BatchMean:
      return losses.sum() / batch_size(losses);
  }
  unhandled("Reduction", reduction);
}

}  // namespace hem::detail

#pragma once

#include <hem/ops/loss.hpp>

#include "autograd/src/op.hpp"

namespace hem::detail {

inline Tensor reduced(const Tensor& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::None:
      return losses;
    case Reduction::Mean:
      return losses.mean();
    case Reduction::Sum:
      return losses.sum();
  }
  unhandled("Reduction", reduction);
}

}  // namespace hem::detail

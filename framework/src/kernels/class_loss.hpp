#pragma once

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// The classification losses, for one label. With p the probabilities of its classes, the loss is
// -(1 - smoothing) * log p[label] - smoothing * mean(log p). A label that is ignored or out of range gives zeros.
struct ClassLoss {
  const char* op;     // a string literal
  bool takes_logits;  // or else the scores are log p already, and there is no smoothing
  int64_t classes;
  int64_t ignored;
  double smoothing = 0;

  HEM_PORTABLE bool counts(int64_t label) const {
    return label != ignored && static_cast<std::uint64_t>(label) < static_cast<std::uint64_t>(classes);
  }
  HEM_PORTABLE bool is_invalid(int64_t label) const { return label != ignored && !counts(label); }

  // From logits whose maximum has been subtracted: the label's, their mean, and the logarithm of their exponentials'
  // sum.
  template <class T>
  HEM_PORTABLE T from_logits(T own, T mean, T log_sum) const {
    return smoothing == 0 ? log_sum - own : T(1 - smoothing) * (log_sum - own) + T(smoothing) * (log_sum - mean);
  }

  // The gradient of the logits is p minus the target, which is `spread` everywhere and `peak` more at the label.
  HEM_PORTABLE double spread() const { return smoothing / static_cast<double>(classes); }
  HEM_PORTABLE double peak() const { return 1 - smoothing; }
};

}  // namespace hem::detail

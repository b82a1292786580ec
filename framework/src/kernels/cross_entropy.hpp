#pragma once

#include <cmath>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// One row of logits, shifted by its maximum so that no exponential overflows.
template <class T>
class SoftmaxRow {
 public:
  HEM_PORTABLE SoftmaxRow(const T* logits, int64_t classes) : logits_(logits), classes_(classes), largest_(logits[0]) {
    for (int64_t c = 1; c < classes; ++c) largest_ = greater(largest_, logits[c]);
    for (int64_t c = 0; c < classes; ++c) total_ += std::exp(logits[c] - largest_);
  }

  HEM_PORTABLE T loss(int64_t label) const { return T(std::log(total_) - (logits_[label] - largest_)); }

  HEM_PORTABLE void gradient(T* out, int64_t label, T upstream) const {
    for (int64_t c = 0; c < classes_; ++c) {
      out[c] = upstream * T(std::exp(logits_[c] - largest_) / total_ - (c == label ? 1 : 0));
    }
  }

 private:
  const T* logits_;
  int64_t classes_;
  T largest_;
  double total_ = 0;
};

// Cross-entropy of (rows, classes) logits, one row at a time. The loss is -log(softmax(row)[label]), and its gradient
// is softmax(row) minus 1 at the label. A row whose label is ignored or out of range gives zeros.
template <class T>
struct CrossEntropy {
  const T* logits;
  const int64_t* labels;
  int64_t classes;
  int64_t ignored;

  HEM_PORTABLE bool counts(int64_t row) const {
    return labels[row] != ignored && labels[row] >= 0 && labels[row] < classes;
  }
  HEM_PORTABLE bool is_invalid(int64_t row) const { return labels[row] != ignored && !counts(row); }

  HEM_PORTABLE T loss(int64_t row) const {
    return counts(row) ? SoftmaxRow<T>(logits + row * classes, classes).loss(labels[row]) : T(0);
  }

  HEM_PORTABLE void gradient(T* out, int64_t row, T upstream) const {
    T* target = out + row * classes;
    if (counts(row)) return SoftmaxRow<T>(logits + row * classes, classes).gradient(target, labels[row], upstream);
    for (int64_t c = 0; c < classes; ++c) target[c] = 0;
  }
};

}  // namespace hem::detail

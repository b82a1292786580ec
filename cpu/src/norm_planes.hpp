#pragma once

#include <algorithm>

#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

// The mean and the variance of values that come in parts, each as its sums around a pivot of its own.
class Moments {
 public:
  void add(double count, double pivot, double sum, double square_sum) {
    if (count_ == 0) origin_ = pivot;
    const double shift = pivot - origin_;
    const double moved = sum + count * shift;
    count_ += count;
    sum_ += moved;
    square_sum_ += square_sum + shift * (sum + moved);
  }

  template <class T>
  void store(T& mean, T& variance) const {
    const double share = 1 / count_;
    const double distance = sum_ * share;
    mean = T(origin_ + distance);
    variance = T(std::max(square_sum_ * share - distance * distance, 0.0));
  }

 private:
  double origin_ = 0;
  double count_ = 0;
  double sum_ = 0;
  double square_sum_ = 0;
};

// The passes of the norms over a row-major array, with the arguments of the Backend's methods.
namespace planes {

void moments(const Array& mean, const Array& variance, const Array& in);
void normalize(const Array& out, const Array& in, const Normalization& norm);
void gradient_sums(const Array& sum, const Array& centred_sum, const Array& grad, const Array& in,
                   const Normalization& norm);
void normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                        const Array& slope, const Array& offset);

}  // namespace planes
}  // namespace hem::detail::cpu

#pragma once

#include <cmath>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// The settings that stay the same from step to step.
struct UpdateRule {
  enum class Kind : std::uint8_t { SGD, Adam, AdamW, RMSprop };

  Kind kind = Kind::SGD;
  double weight_decay = 0;
  double dampening = 0;
  bool nesterov = false;
  double square_decay = 0;  // Adam's second beta, RMSprop's alpha
  double eps = 0;
};

// SGD, Adam, AdamW and RMSprop are one formula with different factors, which are worked out in double for each step:
//   g = grad + grad_decay * parameter
//   second = square_decay * second + square_share * g^2,  root = sqrt(second) * root_correction + eps
//   first = momentum * first + grad_share * g
//   parameter = shrink * parameter - step_size * first / root
// An optimizer without one of the two moments skips that line. RMSprop divides g by the root before it goes
// into `first`, not afterwards. Nesterov steps along g + momentum * first.
template <class T>
class UpdateFactors {
 public:
  // For Adam, `momentum` is the first beta. `step` counts from 1.
  HEM_PORTABLE UpdateFactors(const UpdateRule& rule, double lr, double momentum, double step)
      : nesterov_(rule.nesterov),
        step_size_(T(lr)),
        momentum_(T(momentum)),
        grad_share_(T(step == 1 ? 1 : 1 - rule.dampening)),
        square_decay_(T(rule.square_decay)),
        square_share_(T(1 - rule.square_decay)),
        eps_(T(rule.eps)) {
    switch (rule.kind) {
      case UpdateRule::Kind::SGD:
        grad_decay_ = T(rule.weight_decay);
        return;
      case UpdateRule::Kind::RMSprop:
        grad_decay_ = T(rule.weight_decay);
        divides_first_ = true;
        return;
      case UpdateRule::Kind::Adam:
        grad_decay_ = T(rule.weight_decay);
        set_adam_factors(rule, lr, momentum, step);
        return;
      case UpdateRule::Kind::AdamW:
        shrink_ = T(1 - lr * rule.weight_decay);
        set_adam_factors(rule, lr, momentum, step);
        return;
    }
    unhandled("UpdateRule::Kind", rule.kind);
  }

  // Updates the number or the vector at `index`, which `access` loads and stores. Absent moments are nullptr.
  template <class V, class Access>
  HEM_PORTABLE void apply(T* parameters, const T* grads, T* first, T* second, int64_t index, Access access) const {
    using std::sqrt;
    const V parameter = access.load(parameters + index);
    V direction = access.load(grads + index);
    if (grad_decay_ != 0) direction = direction + V(grad_decay_) * parameter;
    V root(1);
    if (second != nullptr) {
      const V mean_square = V(square_decay_) * access.load(second + index) + V(square_share_) * direction * direction;
      access.store(second + index, mean_square);
      root = sqrt(mean_square) * V(root_correction_) + V(eps_);
    }
    if (divides_first_) direction = direction / root;
    if (first != nullptr) {
      const V average = V(momentum_) * access.load(first + index) + V(grad_share_) * direction;
      access.store(first + index, average);
      direction = nesterov_ ? direction + V(momentum_) * average : average;
    }
    if (second != nullptr && !divides_first_) direction = direction / root;
    access.store(parameters + index, V(shrink_) * parameter - V(step_size_) * direction);
  }

 private:
  // Adam's first moment is a running mean, and both of its moments are corrected for having started at 0.
  HEM_PORTABLE void set_adam_factors(const UpdateRule& rule, double lr, double momentum, double step) {
    step_size_ = T(lr / (1 - std::pow(momentum, step)));
    grad_share_ = T(1 - momentum);
    root_correction_ = T(1 / std::sqrt(1 - std::pow(rule.square_decay, step)));
  }

  bool nesterov_;
  bool divides_first_ = false;  // RMSprop divides by the root before the momentum, and Adam after it
  T step_size_;
  T momentum_;
  T grad_share_;
  T square_decay_;
  T square_share_;
  T eps_;
  T grad_decay_ = 0;
  T shrink_ = 1;
  T root_correction_ = 1;
};

}  // namespace hem::detail

#include <cmath>
#include <hem/ops/shaping.hpp>
#include <hem/optim.hpp>
#include <unordered_set>

#include "autograd/src/op.hpp"

namespace hem::optim {

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  detail::require(max_norm >= 0 && norm_type > 0, "clip_grad_norm_: needs max_norm >= 0 and norm_type > 0, got ",
                  max_norm, " and ", norm_type);
  const NoGrad no_grad;
  const bool largest = std::isinf(norm_type);
  std::unordered_set<const void*> seen;
  std::vector<Tensor> grads;
  std::vector<Tensor> parts;
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    if (!grad.defined() || grad.numel() == 0 || !seen.insert(&detail::impl_of(parameter)).second) continue;
    grads.push_back(grad);
    // In double, since the gradients that need clipping are the ones whose squares overflow.
    const Tensor sizes = abs(grad).to(DType::Float64);
    parts.push_back((largest ? sizes.max() : pow(sizes, norm_type).sum()).to(grads.front().device()));
  }
  if (grads.empty()) return zeros({});
  const Tensor norm = largest ? stack(parts).max() : pow(stack(parts).sum(), 1 / norm_type);
  const Tensor factor = clamp(max_norm / (norm + 1e-6), std::nullopt, 1);
  for (const Tensor& grad : grads) grad.mul_(factor.to(grad.device()));
  return norm.to(grads.front().dtype());
}

}  // namespace hem::optim

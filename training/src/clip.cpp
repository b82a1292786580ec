#include <cmath>
#include <hem/ops/shaping.hpp>
#include <hem/optim.hpp>
#include <unordered_set>

#include "autograd/src/op.hpp"

namespace hem::optim {
namespace {

// The largest size in a gradient, or the sum of its sizes' powers. It is in double, since the gradients that need
// clipping are the ones whose squares overflow.
Tensor part_of_norm(const Tensor& grad, double norm_type) {
  using detail::MapOp;
  if (std::isinf(norm_type)) return maximum(grad.max(), -grad.min()).to(DType::Float64);
  if (norm_type == 1 || norm_type == 2)
    return detail::elementwise_sum("norm", norm_type == 1 ? MapOp::Abs : MapOp::Square, DType::Float64, {grad}, {});
  return pow(abs(grad).to(DType::Float64), norm_type).sum();
}

}  // namespace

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
    parts.push_back(part_of_norm(grad, norm_type).to(grads.front().device()));
  }
  if (grads.empty()) return zeros({});
  const Tensor norm = largest ? stack(parts).max() : pow(stack(parts).sum(), 1 / norm_type);
  const Tensor factor = clamp(max_norm / (norm + 1e-6), std::nullopt, 1);
  // Most steps need no clipping. Only the CPU can know that without waiting for the device.
  const bool is_within = factor.device().is_cpu() && *factor.data<double>() == 1;
  for (const Tensor& grad : grads) {
    if (!is_within) grad.mul_(factor.to(grad.device()));
  }
  return norm.to(grads.front().dtype());
}

}  // namespace hem::optim

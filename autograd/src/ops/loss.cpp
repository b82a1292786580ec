// The losses that compare each element with a target. One kernel computes and sums them, and one gives the gradient.

#include "autograd/src/ops/loss.hpp"

#include <hem/ops/activation.hpp>

namespace hem {

using namespace detail;

namespace {

void require_pair(std::string_view op, const Tensor& input, const Tensor& target) {
  require(is_floating_point(input.dtype()), op, ": needs a floating-point input, got ", input.dtype());
  require_same_device(op, input, target);
  require(input.shape() == target.shape(), op, ": the input has shape ", array_of(input).shape, " and the target ",
          array_of(target).shape, "; reshape or expand one of them");
}

void require_weight(std::string_view op, const Tensor& input, const Tensor& weight) {
  if (!weight.defined()) return;
  require(broadcast_shapes(op, input.shape(), weight.shape()) == input.shape(), op, ": a weight of shape ",
          weight.shape(), " does not broadcast to the input's ", input.shape());
}

// `parameter` is the kernels' last operand. `formula` is the same loss in recorded ops, for second derivatives.
struct PairLoss {
  const char* name;
  MapOp forward;
  MapOp backward;
  Tensor (*formula)(const Tensor& x, const Tensor& target, const TensorOrScalar& parameter);
};

// The target's gradient is the input's with the two swapped, so a target that requires one needs a symmetric loss.
Tensor pair_loss(const PairLoss& kind, const Tensor& input, const Tensor& given_target, const TensorOrScalar& parameter,
                 Reduction reduction) {
  const DType dtype = result_type({input, given_target, parameter});
  const DType wide = compute_type(dtype);
  const Tensor x = input.to(dtype);
  const Tensor target = given_target.to(dtype);
  const bool sums = reduction != Reduction::None;
  Tensor losses = sums ? elementwise_sum(kind.name, kind.forward, wide, {x, target, parameter}, {})
                       : elementwise(kind.name, kind.forward, dtype, {x, target, parameter});
  const Tensor result = record_builtin(
      kind.name, std::move(losses), {.inputs = {x, target}, .saved = {x, target, parameter.tensor()}},
      [kind, number = parameter.scalar()](const Tensor& grad, const Context& context) {
        const TensorOrScalar last = context.saved(2).defined() ? TensorOrScalar(context.saved(2)) : number;
        if (is_grad_enabled()) {
          const auto formula = [&](const std::vector<Tensor>& in) {
            return sum_to(kind.formula(in[0].to(grad.dtype()), in[1].to(grad.dtype()), last), grad.shape());
          };
          return differentiate_formula(formula, 2, grad, context);
        }
        Gradients grads(2);
        for (std::size_t side = 0; side < 2; ++side) {
          if (!context.needs_grad(side)) continue;
          const Tensor& own = context.saved(side);
          grads[side] = elementwise(kind.name, kind.backward, own.dtype(), {grad, own, context.saved(1 - side), last});
        }
        return grads;
      });
  if (reduction == Reduction::BatchMean) return (result / batch_size(x)).to(dtype);
  return (reduction == Reduction::Mean ? result / x.numel() : reduced(result, reduction)).to(dtype);
}

Tensor squared_error(const Tensor& x, const Tensor& target, const TensorOrScalar& /*parameter*/) {
  return pow(x - target, 2);
}

Tensor smooth_l1(const Tensor& x, const Tensor& target, const TensorOrScalar& parameter) {
  const auto beta = parameter.scalar().to<double>();
  const Tensor error = x - target;
  Tensor distance = abs(error);
  if (beta == 0) return distance;
  // Only the small errors are squared, since an infinite one would give a gradient of 0 times infinity.
  const Tensor is_small = distance < beta;
  return where(is_small, pow(where(is_small, error, 0), 2) * (0.5 / beta), distance - 0.5 * beta);
}

Tensor logistic_loss(const Tensor& x, const Tensor& target, const TensorOrScalar& pos_weight) {
  return (target - 1) * logsigmoid(-x) - pos_weight * target * logsigmoid(x);
}

Tensor probability_loss(const Tensor& x, const Tensor& target, const TensorOrScalar& /*parameter*/) {
  // The logarithm of 0 is not taken at all, since its gradient would be NaN.
  constexpr double least = formula::bce_least_log;
  const Tensor log_yes = where(x == 0, least, clamp(log(where(x == 0, 1, x)), least));
  const Tensor log_no = where(x == 1, least, log1p(-where(x == 1, 0, x)));
  return (target - 1) * log_no - target * log_yes;
}

void require_probabilities(const Tensor& x, const char* message) {
  const NoGrad no_grad;
  if (x.numel() > 0) backend(x.device()).refuse_unless(array_of((x.min() >= 0) * (x.max() <= 1)), message);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  if (is_tracing()) {
    return traced_call("mse_loss", {input, target}, [=](const Tensors& in) { return mse_loss(in[0], in[1], options); });
  }
  constexpr PairLoss kind{"mse_loss", MapOp::SquaredError, MapOp::SquaredErrorBackward, squared_error};
  require_pair(kind.name, input, target);
  return pair_loss(kind, input, target, 0, options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  if (is_tracing()) {
    return traced_call("l1_loss", {input, target}, [=](const Tensors& in) { return l1_loss(in[0], in[1], options); });
  }
  constexpr PairLoss kind{"l1_loss", MapOp::SmoothL1, MapOp::SmoothL1Backward, smooth_l1};
  require_pair(kind.name, input, target);
  return pair_loss(kind, input, target, 0, options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options) {
  if (is_tracing()) {
    return traced_call("smooth_l1_loss", {input, target},
                       [=](const Tensors& in) { return smooth_l1_loss(in[0], in[1], options); });
  }
  constexpr PairLoss kind{"smooth_l1_loss", MapOp::SmoothL1, MapOp::SmoothL1Backward, smooth_l1};
  require_pair(kind.name, input, target);
  require(options.beta >= 0, "smooth_l1_loss: beta must not be negative, got ", options.beta);
  return pair_loss(kind, input, target, options.beta, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const BceOptions& options) {
  if (is_tracing()) {
    return traced_call("binary_cross_entropy_with_logits", {input, target, options.weight, options.pos_weight},
                       [=](const Tensors& in) {
                         return binary_cross_entropy_with_logits(in[0], in[1], {in[2], options.reduction, in[3]});
                       });
  }
  constexpr PairLoss kind{"binary_cross_entropy_with_logits", MapOp::LogisticLoss, MapOp::LogisticLossBackward,
                          logistic_loss};
  const char* op = kind.name;
  require_pair(op, input, target);
  require_weight(op, input, options.weight);
  require_weight(op, input, options.pos_weight);
  const Tensor truth = is_floating_point(target.dtype()) ? target : target.to(input.dtype());
  const TensorOrScalar pos_weight = options.pos_weight.defined() ? TensorOrScalar(options.pos_weight) : 1;
  const bool is_fused = !truth.requires_grad() && !options.pos_weight.requires_grad();
  if (is_fused && !options.weight.defined()) return pair_loss(kind, input, truth, pos_weight, options.reduction);
  const Tensor losses =
      is_fused ? pair_loss(kind, input, truth, pos_weight, Reduction::None) : logistic_loss(input, truth, pos_weight);
  return reduced(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor binary_cross_entropy(const TensorArg& input, const Tensor& target, const BceLossOptions& options) {
  if (is_tracing()) {
    return traced_call("binary_cross_entropy", {input, target, options.weight}, [=](const Tensors& in) {
      return binary_cross_entropy(in[0], in[1], {in[2], options.reduction});
    });
  }
  constexpr PairLoss kind{"binary_cross_entropy", MapOp::BinaryCrossEntropy, MapOp::BinaryCrossEntropyBackward,
                          probability_loss};
  require_pair(kind.name, input, target);
  require_weight(kind.name, input, options.weight);
  const Tensor truth = is_floating_point(target.dtype()) ? target : target.to(input.dtype());
  require_probabilities(
      input, "binary_cross_entropy: the input must be from 0 to 1; for logits, use binary_cross_entropy_with_logits");
  require_probabilities(truth, "binary_cross_entropy: the target must be from 0 to 1");
  if (!truth.requires_grad() && !options.weight.defined()) return pair_loss(kind, input, truth, 0, options.reduction);
  const Tensor losses =
      truth.requires_grad() ? probability_loss(input, truth, 0) : pair_loss(kind, input, truth, 0, Reduction::None);
  return reduced(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor kl_div(const TensorArg& input, const Tensor& target, const KlDivOptions& options) {
  if (is_tracing()) {
    return traced_call("kl_div", {input, target}, [=](const Tensors& in) { return kl_div(in[0], in[1], options); });
  }
  require_pair("kl_div", input, target);
  require(is_floating_point(target.dtype()), "kl_div: needs a floating-point target, got ", target.dtype());
  if (options.log_target) return reduced(exp(target) * (target - input), options.reduction);
  return reduced(target * (log(where(target == 0, 1, target)) - input), options.reduction);
}

}  // namespace hem

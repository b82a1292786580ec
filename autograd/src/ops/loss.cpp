// The classification losses see their scores as (rows, C). Cross-entropy has a fused kernel for each row's loss. Class
// weights, label smoothing, the reduction and all other losses are composed of recorded ops.

#include <hem/ops/activation.hpp>
#include <hem/ops/loss.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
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

void require_pair(std::string_view op, const Tensor& input, const Tensor& target) {
  require(is_floating_point(input.dtype()), op, ": needs a floating-point input, got ", input.dtype());
  require_same_device(op, input, target);
  require(input.shape() == target.shape(), op, ": the input has shape ", array_of(input).shape, " and the target ",
          array_of(target).shape, "; reshape or expand one of them");
}

// The scores of (C), (N, C) or (N, C, ...) as a matrix of (rows, C), with one row for each label.
class ClassRows {
 public:
  ClassRows(const char* op, const Tensor& input, const Tensor& given, const NllOptions& options)
      : op_(op), options_(options), shape_(given.shape()) {
    require_real(op, input, {options.weight});
    require_same_device(op, input, given);
    require(input.dim() > 0, op, ": needs an axis of classes, got shape ()");
    const int64_t axis = input.dim() == 1 ? 0 : 1;
    const int64_t classes = input.size(axis);
    Shape expected = input.shape();
    expected.erase(axis);
    require(classes > 0 && shape_ == expected, op, ": an input of shape ", array_of(input).shape,
            " needs at least one class and labels of shape ", expected, ", got ", shape_);
    if (options.weight.defined())
      require(options.weight.shape() == Shape{classes}, op, ": needs one weight for each of ", classes,
              " classes, got shape ", options.weight.shape());
    labels = (given.dtype() == DType::Int64 ? given : wrap(index_array(op, given))).flatten().contiguous();
    counted = labels != options.ignore_index;
    scores = input.permute(channels_last(input.dim())).reshape({labels.numel(), classes}).contiguous();
  }

  // Each row's entry of a table with one for each class; ignored rows get the first.
  Tensor look_up(const Tensor& table) const { return index_select(op_, table, 0, where(counted, labels, 0)); }

  // Each row's value for its own label, and 0 for an ignored row.
  Tensor pick(const Tensor& values) const {
    const Tensor classes = arange(scores.size(1), {.device = scores.device()});
    return where((look_up(classes).unsqueeze(1) == classes) * counted.unsqueeze(1), values, 0).sum(1);
  }

  // An ignored row is set to 0 first. It may hold nothing but -inf, whose NaN would reach the gradient.
  Tensor log_probabilities(const Tensor& logits) const {
    return log_softmax(where(counted.unsqueeze(1), logits, 0), 1);
  }

  Tensor weighted(const Tensor& losses) const {
    return options_.weight.defined() ? losses * look_up(options_.weight) : losses;
  }

  Tensor reduce(const Tensor& losses) const {
    if (options_.reduction != Reduction::Mean) return reduced(losses.reshape(shape_), options_.reduction);
    return losses.sum() / weighted(counted.to(scores.dtype())).sum();
  }

  Tensor scores;
  Tensor labels;
  Tensor counted;  // Bool: the rows whose label is not `ignore_index`

 private:
  const char* op_;
  NllOptions options_;
  Shape shape_;
};

// Each row's cross-entropy, from the fused kernel.
Tensor softmax_losses(const ClassRows& rows, int64_t ignore_index) {
  const Array& logits = array_of(rows.scores);
  const ProfileScope scope("cross_entropy", logits.shape);
  const Array losses = logits.empty_like({logits.shape[0]});
  if (losses.numel() > 0) backend(losses).cross_entropy(losses, logits, array_of(rows.labels), ignore_index);
  return record_builtin(
      "cross_entropy", wrap(losses), {.inputs = {rows.scores}, .saved = {rows.scores, rows.labels}},
      [ignore_index](const Tensor& grad, const Context& context) {
        if (is_grad_enabled()) {
          const ClassRows again("cross_entropy", context.saved(0), context.saved(1), {.ignore_index = ignore_index});
          return differentiate_formula(
              [&](const std::vector<Tensor>& in) { return -again.pick(again.log_probabilities(in[0])); }, 1, grad,
              context);
        }
        const Array& scores = array_of(context.saved(0));
        const Array result = scores.empty_like(scores.shape);
        if (result.numel() > 0)
          backend(result).cross_entropy_backward(result, contiguous(array_of(grad)), scores, array_of(context.saved(1)),
                                                 ignore_index);
        return Gradients{wrap(result)};
      });
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  require_pair("mse_loss", input, target);
  return reduced(pow(input - target, 2), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  require_pair("l1_loss", input, target);
  return reduced(abs(input - target), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options) {
  require_pair("smooth_l1_loss", input, target);
  require(options.beta >= 0, "smooth_l1_loss: beta must not be negative, got ", options.beta);
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  const Tensor error = input - target;
  const Tensor distance = abs(error);
  return reduced(where(distance < options.beta, error * error * (0.5 / options.beta), distance - 0.5 * options.beta),
                 options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const BceOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  require_pair(op, input, target);
  for (const Tensor& weight : {options.weight, options.pos_weight}) {
    if (!weight.defined()) continue;
    require(broadcast_shapes(op, input.shape(), weight.shape()) == input.shape(), op, ": a weight of shape ",
            weight.shape(), " does not broadcast to the input's ", input.shape());
  }
  const Tensor truth = is_floating_point(target.dtype()) ? target : target.to(input.dtype());
  const Tensor positive = options.pos_weight.defined() ? options.pos_weight * truth : truth;
  const Tensor losses = (truth - 1) * logsigmoid(-input) - positive * logsigmoid(input);
  return reduced(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  require(smoothing >= 0 && smoothing <= 1, "cross_entropy: label_smoothing must be from 0 to 1, got ", smoothing);
  const ClassRows rows(
      "cross_entropy", logits, labels,
      {.weight = options.weight, .ignore_index = options.ignore_index, .reduction = options.reduction});
  const Tensor losses = rows.weighted(softmax_losses(rows, options.ignore_index));
  if (smoothing == 0) return rows.reduce(losses);
  const Tensor all = rows.log_probabilities(rows.scores);
  const Tensor mean_over_classes =
      where(rows.counted, (options.weight.defined() ? all * options.weight : all).mean(1), 0);
  return rows.reduce((1 - smoothing) * losses - smoothing * mean_over_classes);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllOptions& options) {
  const ClassRows rows("nll_loss", log_probabilities, labels, options);
  return rows.reduce(rows.weighted(-rows.pick(rows.scores)));
}

}  // namespace hem

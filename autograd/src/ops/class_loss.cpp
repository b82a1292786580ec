// Cross-entropy and the negative log-likelihood. A fused kernel gives the loss of each label, in any layout, and
// another their mean. Class weights and the other reductions are composed of recorded ops.

#include <hem/ops/activation.hpp>

#include "autograd/src/ops/loss.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// Scores of (N, C, ...), and contiguous Int64 labels of (N, 1, ...).
struct Labelled {
  Tensor scores;
  Tensor labels;
};

Labelled checked_scores(const char* op, const Tensor& input, const Tensor& labels, const Tensor& weight) {
  require_real(op, input, {weight});
  require_same_device(op, input, labels);
  require(input.dim() > 0, op, ": needs an axis of classes, got shape ()");
  const int64_t axis = input.dim() == 1 ? 0 : 1;
  const int64_t classes = input.size(axis);
  Shape expected = input.shape();
  expected.erase(axis);
  require(classes > 0 && labels.shape() == expected, op, ": an input of shape ", array_of(input).shape,
          " needs at least one class and labels of shape ", expected, ", got ", array_of(labels).shape);
  if (weight.defined())
    require(weight.shape() == Shape{classes}, op, ": needs one weight for each of ", classes, " classes, got shape ",
            weight.shape());
  const Tensor scores = axis == 0 ? input.unsqueeze(0) : input;
  Shape shape = scores.shape();
  shape[1] = 1;
  return {scores, wrap(index_array(op, labels).reshaped(shape))};
}

// Ignored scores are set to 0 first. They may be nothing but -inf, whose NaN would reach the gradient.
Tensor log_probabilities(const Tensor& logits, const Tensor& counted) {
  return log_softmax(where(counted, logits, 0), 1);
}

// The kernel's losses in recorded ops, for second derivatives.
Tensor class_loss_formula(const ClassLoss& loss, const Tensor& scores, const Tensor& labels) {
  const Tensor counted = labels != loss.ignored;
  const Tensor all = loss.takes_logits ? log_probabilities(scores, counted) : scores;
  const Tensor classes = along_channels(arange(loss.classes, {.device = scores.device()}), scores.dim());
  const Tensor own = -where((labels == classes) * counted, all, 0).sum(1, true);
  return loss.smoothing == 0 ? own : loss.peak() * own - loss.spread() * all.sum(1, true);
}

struct LabelLosses {
  Tensor losses;
  Tensor counted;  // 0 for an ignored label, and otherwise 1
};

// The arrays of a LabelLosses.
std::pair<Array, Array> run_class_loss(const ClassLoss& loss, const Labelled& in) {
  const Array losses = array_of(in.scores).empty_like(in.labels.shape());
  const Array counted = losses.empty_like();
  if (losses.numel() > 0) backend(losses).class_loss(losses, counted, array_of(in.scores), array_of(in.labels), loss);
  return {losses, counted};
}

LabelLosses label_losses(const ClassLoss& loss, const Labelled& in) {
  const ProfileScope scope(loss.op, array_of(in.scores).shape);
  const auto [losses, counted] = run_class_loss(loss, in);
  const auto rule = [loss](const Tensor& grad, const Context& context) {
    const Tensor& labels = context.saved(1);
    if (is_grad_enabled()) {
      const auto formula = [&](const std::vector<Tensor>& x) { return class_loss_formula(loss, x[0], labels); };
      return differentiate_formula(formula, 1, grad, context);
    }
    const Array& saved = array_of(context.saved(0));
    const Array result = saved.empty_like();
    if (result.numel() > 0)
      backend(result).class_loss_backward(result, contiguous(array_of(grad)), saved, array_of(labels), loss);
    return Gradients{wrap(result)};
  };
  return {record_builtin(loss.op, wrap(losses), {.inputs = {in.scores}, .saved = {in.scores, in.labels}}, rule),
          wrap(counted)};
}

// There must be a label.
Tensor mean_loss(const ClassLoss& loss, const Labelled& in) {
  const ProfileScope scope(loss.op, array_of(in.scores).shape);
  const auto [losses, counted] = run_class_loss(loss, in);
  const Array mean = losses.empty_like(Shape{});
  const Array count = mean.empty_like();
  backend(mean).mean_class_loss(mean, count, losses, counted);
  const auto rule = [loss](const Tensor& grad, const Context& context) {
    const Tensor& labels = context.saved(1);
    const Tensor& divisor = context.saved(2);
    if (is_grad_enabled()) {
      const auto formula = [&](const std::vector<Tensor>& x) {
        return class_loss_formula(loss, x[0], labels).sum() / divisor;
      };
      return differentiate_formula(formula, 1, grad, context);
    }
    const Array& scores = array_of(context.saved(0));
    const Array result = scores.empty_like();
    backend(result).mean_class_loss_backward(result, array_of(grad), array_of(divisor), scores, array_of(labels), loss);
    return Gradients{wrap(result)};
  };
  return record_builtin(loss.op, wrap(mean), {.inputs = {in.scores}, .saved = {in.scores, in.labels, wrap(count)}},
                        rule);
}

// Each label's share of the loss is scaled by its own class's weight, but the smoothing's by each class's.
LabelLosses weighted_losses(ClassLoss loss, const Labelled& in, const Tensor& weight) {
  const double smoothing = std::exchange(loss.smoothing, 0);
  const LabelLosses plain = label_losses(loss, in);
  const Tensor counted = in.labels != loss.ignored;
  const Tensor weights =
      index_select(loss.op, weight, 0, where(counted, in.labels, 0).flatten()).reshape(in.labels.shape());
  const Tensor losses = plain.losses * weights;
  if (smoothing == 0) return {losses, plain.counted * weights};
  const Tensor all = log_probabilities(in.scores, counted) * along_channels(weight, in.scores.dim());
  return {(1 - smoothing) * losses - smoothing * where(counted, all.mean(1, true), 0), plain.counted * weights};
}

Tensor class_loss(const char* op, bool takes_logits, const Tensor& input, const Tensor& labels,
                  const CrossEntropyOptions& options) {
  const Labelled in = checked_scores(op, input, labels, options.weight);
  const ClassLoss loss{.op = op,
                       .takes_logits = takes_logits,
                       .classes = in.scores.size(1),
                       .ignored = options.ignore_index,
                       .smoothing = options.label_smoothing};
  if (options.reduction == Reduction::Mean && !options.weight.defined() && labels.numel() > 0)
    return mean_loss(loss, in);
  const auto [losses, counted] =
      options.weight.defined() ? weighted_losses(loss, in, options.weight) : label_losses(loss, in);
  if (options.reduction == Reduction::Mean) return losses.sum() / counted.sum();
  return reduced(losses.reshape(labels.shape()), options.reduction);
}

Tensor cross_entropy_of_probabilities(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  constexpr const char* op = "cross_entropy";
  require_real(op, logits, {options.weight});
  require_same_device(op, logits, target);
  require(options.ignore_index < 0, op, ": ignore_index has no meaning for a target of probabilities");
  const int64_t axis = logits.dim() == 1 ? 0 : 1;
  const int64_t classes = logits.size(axis);
  const double smoothing = options.label_smoothing;
  Tensor shares = smoothing == 0 ? target : target * (1 - smoothing) + smoothing / static_cast<double>(classes);
  if (options.weight.defined()) {
    require(options.weight.shape() == Shape{classes}, op, ": needs one weight for each of ", classes,
            " classes, got shape ", options.weight.shape());
    shares = shares * along_channels(options.weight, logits.dim() + 1 - axis);
  }
  return reduced(-(log_softmax(logits, axis) * shares).sum(axis), options.reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  if (is_tracing()) {
    return traced_call("cross_entropy", {logits, labels, options.weight}, [=](const Tensors& in) {
      return cross_entropy(in[0], in[1], {in[2], options.ignore_index, options.reduction, options.label_smoothing});
    });
  }
  const double smoothing = options.label_smoothing;
  require(smoothing >= 0 && smoothing <= 1, "cross_entropy: label_smoothing must be from 0 to 1, got ", smoothing);
  if (is_floating_point(labels.dtype()) && labels.shape() == logits.shape() && logits.dim() > 0)
    return cross_entropy_of_probabilities(logits, labels, options);
  return class_loss("cross_entropy", /*takes_logits=*/true, logits, labels, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllOptions& options) {
  if (is_tracing()) {
    return traced_call("nll_loss", {log_probabilities, labels, options.weight}, [=](const Tensors& in) {
      return nll_loss(in[0], in[1], {in[2], options.ignore_index, options.reduction});
    });
  }
  return class_loss("nll_loss", /*takes_logits=*/false, log_probabilities, labels,
                    {.weight = options.weight, .ignore_index = options.ignore_index, .reduction = options.reduction});
}

}  // namespace hem

// Batch, instance, group and layer norm are one op on (N, C, ...), with statistics of shape (instances, channels).
//
// The forward pass takes three kernels: the mean and variance of each channel; from those, the coefficients of
// y = (x - mean) * scale + shift; and that formula. The backward pass mirrors them: two sums for each channel; from
// those, the parameters' gradients and the coefficients of the input's; and the input's gradient.

#include <hem/ops/activation.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

struct NormProblem {
  const char* name;
  int64_t instances;  // 1 if the whole batch shares its statistics, or else the number of samples
  int64_t groups;     // of channels that share their statistics
  double eps;
  bool uses_input_stats;  // instead of the running ones
  bool relu = false;

  NormShape shape_for(const Array& x) const {
    return {.instances = instances,
            .channels = x.shape[1],
            .group_size = x.shape[1] / groups,
            .count = x.numel() / (instances * x.shape[1])};
  }
};

// The forward pass saves these for the backward pass, as one array of (CoefficientCount, instances, channels).
enum Coefficient : std::uint8_t { Mean, InverseStd, Scale, Shift, CoefficientCount };

Normalization normalization_of(const NormProblem& problem, const Array& coefficients) {
  return {.mean = coefficients.select(0, Mean),
          .scale = coefficients.select(0, Scale),
          .shift = coefficients.select(0, Shift),
          .relu = problem.relu};
}

Elements elements_of(const Array& array) { return {array.data(), array.dtype}; }

// The norm in recorded ops, for second derivatives. `in` is the input, the weight and the bias. The last two arguments
// are read only with running statistics.
Tensor norm_formula(const NormProblem& problem, const std::vector<Tensor>& in, const Tensor& mean,
                    const Tensor& inverse_std) {
  const Tensor& x = in[0];
  Tensor y;
  if (problem.uses_input_stats) {
    const Tensor grouped = x.reshape({x.size(0), problem.groups, -1});
    const Ints axes = problem.instances == 1 ? Ints{0, 2} : Ints{2};
    y = ((grouped - grouped.mean(axes, true)) /
         sqrt(grouped.var(axes, {.correction = 0, .keepdim = true}) + problem.eps))
            .reshape(x.shape());
  } else {
    y = (x - along_channels(mean, x.dim())) * along_channels(inverse_std, x.dim());
  }
  if (in[1].defined()) y = y * along_channels(in[1], x.dim());
  if (in[2].defined()) y = y + along_channels(in[2], x.dim());
  return problem.relu ? relu(y) : y;
}

Gradients backward(const NormProblem& problem, const Tensor& upstream, const Context& context) {
  const Array& coefficients = array_of(context.saved(3));
  const Array inverse_std = coefficients.select(0, InverseStd);
  if (is_grad_enabled()) {
    const Tensor mean = wrap(coefficients.select(0, Mean));
    return differentiate_formula(
        [&](const std::vector<Tensor>& in) { return norm_formula(problem, in, mean, wrap(inverse_std)); }, 3, upstream,
        context);
  }

  const Array x = channels_last_array(context.saved(0));
  const Array grad = channels_last_array(upstream);
  const Normalization norm = normalization_of(problem, coefficients);
  const Array sum = inverse_std.empty_like();
  const Array centred_sum = sum.empty_like();
  backend(x).normalize_backward_sums(sum, centred_sum, grad, x, norm);

  Gradients grads(3);
  for (const std::size_t parameter : {1, 2}) {
    if (context.needs_grad(parameter)) grads[parameter] = wrap(x.empty_like({x.shape[1]}));
  }
  const Array slope = sum.empty_like();
  const Array offset = sum.empty_like();
  backend(x).norm_gradients({.shape = problem.shape_for(x),
                             .slope = elements_of(slope),
                             .offset = elements_of(offset),
                             .weight_grad = elements_of(array_or_none(grads[1])),
                             .bias_grad = elements_of(array_or_none(grads[2])),
                             .sum = elements_of(sum),
                             .centred_sum = elements_of(centred_sum),
                             .inverse_std = elements_of(inverse_std),
                             .scale = elements_of(norm.scale),
                             .uses_input_stats = problem.uses_input_stats});
  if (!context.needs_grad(0)) return grads;
  grads[0] = wrap(new_channels_last(upstream, x.shape));
  backend(x).normalize_backward(array_of(grads[0]), grad, x, norm, slope, offset);
  return grads;
}

// With `uses_input_stats`, any running statistics are updated. Without it, they are the mean and the variance.
Tensor normalize(const NormProblem& problem, const Tensor& x, const NormOptions& options) {
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  if (x.numel() == 0) {  // the kernels take no empty input, but the result must still be on the tape
    const Tensor unit = ones({x.size(1)}, x.options());
    return norm_formula({.name = problem.name,
                         .instances = 1,
                         .groups = 1,
                         .eps = problem.eps,
                         .uses_input_stats = false,
                         .relu = problem.relu},
                        {x, weight, bias}, unit, unit);
  }
  const ProfileScope scope(problem.name, array_of(x).shape);
  const Array input = channels_last_array(x);
  const Array result = new_channels_last(x, input.shape);
  const Array coefficients = input.empty_like({CoefficientCount, problem.instances, x.size(1)});
  const Normalization norm = normalization_of(problem, coefficients);
  const auto contiguous_or_none = [](const Tensor& tensor) { return contiguous(array_or_none(tensor)); };
  const Array weights = contiguous_or_none(weight);
  const Array biases = contiguous_or_none(bias);
  const Array running_mean = contiguous_or_none(options.running_mean);
  const Array running_var = contiguous_or_none(options.running_var);
  const Array mean = problem.uses_input_stats ? norm.mean.empty_like() : running_mean;
  const Array variance = problem.uses_input_stats ? mean.empty_like() : running_var;
  const bool tracks = problem.uses_input_stats && running_mean.defined();

  if (problem.uses_input_stats) backend(input).channel_moments(mean, variance, input);
  backend(input).norm_coefficients({.shape = problem.shape_for(input),
                                    .mean = elements_of(norm.mean),
                                    .inverse_std = elements_of(coefficients.select(0, InverseStd)),
                                    .scale = elements_of(norm.scale),
                                    .shift = elements_of(norm.shift),
                                    .channel_mean = elements_of(mean),
                                    .channel_variance = elements_of(variance),
                                    .weight = elements_of(weights),
                                    .bias = elements_of(biases),
                                    .eps = problem.eps,
                                    .running_mean = tracks ? elements_of(running_mean) : Elements{},
                                    .running_var = tracks ? elements_of(running_var) : Elements{},
                                    .momentum = options.momentum});
  if (tracks) {
    finish_write(options.running_mean, running_mean);
    finish_write(options.running_var, running_var);
  }
  backend(input).normalize(result, input, norm);
  return record_builtin(
      problem.name, wrap(result), {.inputs = {x, weight, bias}, .saved = {x, weight, bias, wrap(coefficients)}},
      [problem](const Tensor& grad, const Context& context) { return backward(problem, grad, context); });
}

void require_per_channel(std::string_view op, const Tensor& x, std::initializer_list<Tensor> tensors, double eps) {
  require_real(op, x, tensors);
  require(x.dim() >= 2, op, ": needs an input of (N, C, ...), got shape ", x.shape());
  require(eps >= 0, op, ": eps must not be negative, got ", eps);
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    require(tensor.shape() == Shape{x.size(1)}, op, ": the input of shape ", array_of(x).shape, " has ", x.size(1),
            " channels, but the parameters have shape ", array_of(tensor).shape);
  }
}

const char* name_of(NormScope scope) {
  switch (scope) {
    case NormScope::Batch:
      return "batch_norm";
    case NormScope::Instance:
      return "instance_norm";
  }
  unhandled("NormScope", scope);
}

}  // namespace

Tensor detail::channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, bool then_relu) {
  const char* op = name_of(scope);
  require_per_channel(op, x, {options.running_mean, options.running_var, options.weight, options.bias}, options.eps);
  const bool tracks = options.running_mean.defined();
  require(tracks == options.running_var.defined(), op, ": running_mean and running_var go together");
  require(tracks || options.training, op, ": outside training it needs running_mean and running_var");
  const int64_t channels = x.size(1);
  const NormProblem problem{.name = op,
                            .instances = scope == NormScope::Instance && options.training ? x.size(0) : 1,
                            .groups = channels,
                            .eps = options.eps,
                            .uses_input_stats = options.training,
                            .relu = then_relu};
  const int64_t count = x.numel() == 0 ? 0 : x.numel() / (problem.instances * channels);

  if (options.training) {
    require(count != 1, op, ": training needs more than one value for each channel, got shape ", array_of(x).shape,
            "; use a larger input, or eval()");
    if (tracks) {
      require_writable(op, options.running_mean);
      require_writable(op, options.running_var);
    }
  }
  return normalize(problem, x, options);
}

Tensor batch_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Batch, x, options, /*then_relu=*/false);
}
Tensor instance_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Instance, x, options, /*then_relu=*/false);
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const AffineNormOptions& options) {
  require_per_channel("group_norm", x, {options.weight, options.bias}, options.eps);
  require(num_groups > 0 && x.size(1) % num_groups == 0, "group_norm: ", num_groups,
          " groups do not divide the channels of shape ", x.shape());
  return normalize({.name = "group_norm",
                    .instances = x.size(0),
                    .groups = num_groups,
                    .eps = options.eps,
                    .uses_input_stats = true},
                   x, {.weight = options.weight, .bias = options.bias});
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const AffineNormOptions& options) {
  require_real("layer_norm", x, {options.weight, options.bias});
  const Shape& shape = array_of(x).shape;
  const int64_t rank = normalized_shape.rank();
  require(
      rank > 0 && rank <= x.dim() && std::equal(normalized_shape.begin(), normalized_shape.end(), shape.end() - rank),
      "layer_norm: the input of shape ", shape, " does not end in ", normalized_shape);
  require(options.eps >= 0, "layer_norm: eps must not be negative, got ", options.eps);
  for (const Tensor& tensor : {options.weight, options.bias}) {
    if (tensor.defined())
      require(tensor.shape() == normalized_shape, "layer_norm: the parameters must have shape ", normalized_shape,
              ", got ", tensor.shape());
  }
  const int64_t rows = x.numel() == 0 ? 0 : x.numel() / normalized_shape.numel();
  // Each row is a sample with one channel. The weight has a value for each element, so it is applied afterwards.
  const NormProblem problem{
      .name = "layer_norm", .instances = rows, .groups = 1, .eps = options.eps, .uses_input_stats = true};
  Tensor y = normalize(problem, x.reshape({rows, 1, normalized_shape.numel()}), {}).reshape(shape);
  if (options.weight.defined()) y = y * options.weight;
  return options.bias.defined() ? y + options.bias : y;
}

}  // namespace hem

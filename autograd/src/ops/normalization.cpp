#include <hem/ops/activation.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// Statistics are (instances, channels), with one instance for the whole batch or one for each sample.
struct Plan {
  const char* name;
  int64_t instances;
  int64_t groups;  // of channels that share their statistics
  double eps;
  bool own_moments;
  bool relu;

  NormShape shape_for(const Array& x) const {
    return {instances, x.shape[1], x.shape[1] / groups, x.numel() / (instances * x.shape[1])};
  }
};

// The rows of one array, which the tape keeps.
enum Coefficient : std::uint8_t { Mean, InverseStd, Scale, Shift, CoefficientCount };

Normalization normalization_of(const Plan& plan, const Array& coefficients) {
  return {coefficients.select(0, Mean), coefficients.select(0, Scale), coefficients.select(0, Shift), plan.relu};
}

Elements elements_of(const Array& array) { return {array.data(), array.dtype}; }

// The same function in recorded ops.
Tensor composed(const Plan& plan, const std::vector<Tensor>& in, const Tensor& mean, const Tensor& inverse_std) {
  const Tensor& x = in[0];
  Tensor y;
  if (plan.own_moments) {
    const Tensor grouped = x.reshape({x.size(0), plan.groups, -1});
    const Ints axes = plan.instances == 1 ? Ints{0, 2} : Ints{2};
    y = ((grouped - grouped.mean(axes, true)) / sqrt(grouped.var(axes, {.correction = 0, .keepdim = true}) + plan.eps))
            .reshape(x.shape());
  } else {
    y = (x - along_channels(mean, x.dim())) * along_channels(inverse_std, x.dim());
  }
  if (in[1].defined()) y = y * along_channels(in[1], x.dim());
  if (in[2].defined()) y = y + along_channels(in[2], x.dim());
  return plan.relu ? relu(y) : y;
}

Gradients backward(const Plan& plan, const Tensor& upstream, const Context& context) {
  const Array& coefficients = array_of(context.saved(3));
  const Array inverse_std = coefficients.select(0, InverseStd);
  if (is_grad_enabled()) {
    const Tensor mean = wrap(coefficients.select(0, Mean));
    return differentiate([&](const std::vector<Tensor>& in) { return composed(plan, in, mean, wrap(inverse_std)); }, 3,
                         upstream, context);
  }

  const Array x = channels_last_array(context.saved(0));
  const Array grad = channels_last_array(upstream);
  const Normalization norm = normalization_of(plan, coefficients);
  const Array sum = inverse_std.empty_like();
  const Array centred_sum = sum.empty_like();
  backend(x).normalize_backward_sums(sum, centred_sum, grad, x, norm);

  Gradients grads(3);
  for (const std::size_t parameter : {1, 2}) {
    if (context.needs_grad(parameter)) grads[parameter] = wrap(x.empty_like({x.shape[1]}));
  }
  const Array slope = sum.empty_like();
  const Array offset = sum.empty_like();
  backend(x).norm_gradients({plan.shape_for(x), elements_of(slope), elements_of(offset),
                             elements_of(array_or_none(grads[1])), elements_of(array_or_none(grads[2])),
                             elements_of(sum), elements_of(centred_sum), elements_of(inverse_std),
                             elements_of(norm.scale), plan.own_moments});
  if (!context.needs_grad(0)) return grads;
  grads[0] = wrap(new_channels_last(upstream, x.shape));
  backend(x).normalize_backward(array_of(grads[0]), grad, x, norm, slope, offset);
  return grads;
}

// The running statistics, if there are any, are updated from the input's own moments or else stand in for them.
Tensor normalize(const Plan& plan, const Tensor& x, const NormOptions& options) {
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  if (x.numel() == 0) {
    const Tensor unit = ones({x.size(1)}, x.options());
    return composed({plan.name, 1, 1, plan.eps, false, plan.relu}, {x, weight, bias}, unit, unit);
  }
  const ProfileScope scope(plan.name, array_of(x).shape);
  const Array input = channels_last_array(x);
  const Array result = new_channels_last(x, input.shape);
  const Array coefficients = input.empty_like({CoefficientCount, plan.instances, x.size(1)});
  const Normalization norm = normalization_of(plan, coefficients);
  const auto in_a_row = [](const Tensor& tensor) { return contiguous(array_or_none(tensor)); };
  const Array weights = in_a_row(weight);
  const Array biases = in_a_row(bias);
  const Array running_mean = in_a_row(options.running_mean);
  const Array running_var = in_a_row(options.running_var);
  const Array mean = plan.own_moments ? norm.mean.empty_like() : running_mean;
  const Array variance = plan.own_moments ? mean.empty_like() : running_var;
  const bool tracks = plan.own_moments && running_mean.defined();

  if (plan.own_moments) backend(input).channel_moments(mean, variance, input);
  backend(input).norm_coefficients(
      {plan.shape_for(input), elements_of(norm.mean), elements_of(coefficients.select(0, InverseStd)),
       elements_of(norm.scale), elements_of(norm.shift), elements_of(mean), elements_of(variance), elements_of(weights),
       elements_of(biases), plan.eps, tracks ? elements_of(running_mean) : Elements{},
       tracks ? elements_of(running_var) : Elements{}, options.momentum});
  if (tracks) {
    finish_write(options.running_mean, running_mean);
    finish_write(options.running_var, running_var);
  }
  backend(input).normalize(result, input, norm);
  return record(plan.name, wrap(result), builtin({x, weight, bias}, {x, weight, bias, wrap(coefficients)}),
                [plan](const Tensor& grad, const Context& context) { return backward(plan, grad, context); });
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

}  // namespace

Tensor detail::channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, bool then_relu) {
  const char* op = scope == NormScope::Batch ? "batch_norm" : "instance_norm";
  require_per_channel(op, x, {options.running_mean, options.running_var, options.weight, options.bias}, options.eps);
  const bool tracks = options.running_mean.defined();
  require(tracks == options.running_var.defined(), op, ": running_mean and running_var go together");
  require(tracks || options.training, op, ": outside training it needs running_mean and running_var");
  const int64_t channels = x.size(1);
  const Plan plan{op,
                  scope == NormScope::Instance && options.training ? x.size(0) : 1,
                  channels,
                  options.eps,
                  options.training,
                  then_relu};
  const int64_t count = x.numel() == 0 ? 0 : x.numel() / (plan.instances * channels);

  if (options.training) {
    require(count != 1, op, ": training needs more than one value for each channel, got shape ", array_of(x).shape,
            "; use a larger input, or eval()");
    if (tracks) {
      require_writable(op, options.running_mean);
      require_writable(op, options.running_var);
    }
  }
  return normalize(plan, x, options);
}

Tensor batch_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Batch, x, options, false);
}
Tensor instance_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Instance, x, options, false);
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const AffineNormOptions& options) {
  require_per_channel("group_norm", x, {options.weight, options.bias}, options.eps);
  require(num_groups > 0 && x.size(1) % num_groups == 0, "group_norm: ", num_groups,
          " groups do not divide the channels of shape ", x.shape());
  return normalize({"group_norm", x.size(0), num_groups, options.eps, true, false}, x,
                   {.weight = options.weight, .bias = options.bias});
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
  Tensor y =
      normalize({"layer_norm", rows, 1, options.eps, true, false}, x.reshape({rows, 1, normalized_shape.numel()}), {})
          .reshape(shape);
  if (options.weight.defined()) y = y * options.weight;
  return options.bias.defined() ? y + options.bias : y;
}

}  // namespace hem

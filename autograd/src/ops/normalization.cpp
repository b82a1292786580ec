#include <hem/ops/activation.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// Statistics are (instances, channels), with one instance for the whole batch or one for each sample. The back end
// makes the passes over the input; the arithmetic on the small statistics is done here, for all kinds of norm.
struct Plan {
  const char* name;
  int64_t instances;
  int64_t groups;  // of channels that share their statistics
  double eps;
  bool own_moments;
  bool relu;

  Tensor group_mean(const Tensor& values) const {
    if (groups == values.size(1)) return values;
    const Tensor grouped = values.reshape({instances, groups, -1});
    return grouped.mean(2, true).expand(grouped.shape()).reshape(values.shape());
  }
};

struct Moments {
  Tensor mean;
  Tensor variance;
};

Moments moments_of(const Plan& plan, const Tensor& x) {
  const Array mean = array_of(x).like({plan.instances, x.size(1)});
  const Array variance = mean.like();
  backend(mean).channel_moments(mean, variance, channels_last_array(x));
  if (plan.groups == x.size(1)) return {wrap(mean), wrap(variance)};
  const Tensor shared = plan.group_mean(wrap(mean));
  return {shared, plan.group_mean(wrap(variance) + pow(wrap(mean) - shared, 2))};
}

Normalization coefficients(const Plan& plan, const Tensor& mean, const Tensor& inverse_std, const Tensor& weight,
                           const Tensor& bias) {
  const NoGrad no_grad;
  const Tensor shift = bias.defined() ? bias.expand(mean.shape()) : zeros_like(mean);
  return {contiguous(array_of(mean)), contiguous(array_of(weight.defined() ? inverse_std * weight : inverse_std)),
          contiguous(array_of(shift)), plan.relu};
}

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
  const Tensor& mean = context.saved(3);
  const Tensor& inverse_std = context.saved(4);
  if (is_grad_enabled())
    return differentiate([&](const std::vector<Tensor>& in) { return composed(plan, in, mean, inverse_std); }, 3,
                         upstream, context);

  const Array x = channels_last_array(context.saved(0));
  const Array grad = channels_last_array(upstream);
  const Normalization norm = coefficients(plan, mean, inverse_std, context.saved(1), context.saved(2));
  const Tensor sum = empty_like(mean);
  const Tensor centred_sum = empty_like(mean);
  backend(x).normalize_sums(array_of(sum), array_of(centred_sum), grad, x, norm);

  Gradients grads(3);
  if (context.needs_grad(1)) grads[1] = (centred_sum * inverse_std).sum(0);
  if (context.needs_grad(2)) grads[2] = sum.sum(0);
  if (!context.needs_grad(0)) return grads;
  const Tensor share = wrap(norm.scale) / -(x.numel() / mean.numel());
  const Tensor slope =
      plan.own_moments ? plan.group_mean(centred_sum * share) * inverse_std * inverse_std : zeros_like(mean);
  const Tensor offset = plan.own_moments ? plan.group_mean(sum * share) : slope;
  grads[0] = wrap(new_channels_last(upstream, x.shape));
  backend(x).normalize_backward(array_of(grads[0]), grad, x, norm, contiguous(array_of(slope)),
                                contiguous(array_of(offset)));
  return grads;
}

// Uses `moments`, or else fills them in.
Tensor normalize(const Plan& plan, const Tensor& x, const Tensor& weight, const Tensor& bias, Moments& moments) {
  if (x.numel() == 0) {
    const Tensor unit = ones({x.size(1)}, x.options());
    return composed({plan.name, 1, 1, plan.eps, false, plan.relu}, {x, weight, bias}, unit, unit);
  }
  const ProfileScope scope(plan.name, array_of(x).shape);
  const Tensor input = wrap(channels_last_array(x));
  if (plan.own_moments) moments = moments_of(plan, input);
  const Tensor inverse_std = 1 / sqrt(moments.variance + plan.eps);
  const Array result = new_channels_last(x, x.shape());
  backend(result).normalize(result, array_of(input), coefficients(plan, moments.mean, inverse_std, weight, bias));
  return record(plan.name, wrap(result), builtin({x, weight, bias}, {x, weight, bias, moments.mean, inverse_std}),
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

  Moments moments;
  if (options.training) {
    require(count != 1, op, ": training needs more than one value for each channel, got shape ", array_of(x).shape,
            "; use a larger input, or eval()");
    if (tracks) {
      require_writable(op, options.running_mean);
      require_writable(op, options.running_var);
    }
  } else {
    // A copy, since a later training step may move the running mean before this graph's backward pass.
    moments = {options.running_mean.detach().clone().unsqueeze(0), options.running_var.detach().unsqueeze(0)};
  }
  Tensor result = normalize(plan, x, options.weight, options.bias, moments);
  if (options.training && tracks && count > 0) {
    const double unbiased = static_cast<double>(count) / static_cast<double>(count - 1);
    options.running_mean.mul_(1 - options.momentum).add_(moments.mean.mean(0) * options.momentum);
    options.running_var.mul_(1 - options.momentum).add_(moments.variance.mean(0) * (options.momentum * unbiased));
  }
  return result;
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
  Moments moments;
  return normalize({"group_norm", x.size(0), num_groups, options.eps, true, false}, x, options.weight, options.bias,
                   moments);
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
  Moments moments;
  Tensor y = normalize({"layer_norm", rows, 1, options.eps, true, false},
                       x.reshape({rows, 1, normalized_shape.numel()}), {}, {}, moments)
                 .reshape(shape);
  if (options.weight.defined()) y = y * options.weight;
  return options.bias.defined() ? y + options.bias : y;
}

}  // namespace hem

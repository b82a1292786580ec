// Batch, instance and group norm are one op on (N, C, ...), with statistics of shape (instances, channels).
//
// The forward pass takes three steps: the mean and variance of each channel; from those, the coefficients of
// y = (x - mean) * scale + shift; and that formula. The backward pass mirrors them: two sums for each channel; from
// those, the parameters' gradients and the coefficients of the input's; and the input's gradient.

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
  std::optional<Activation> activation = {};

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
          .activation = problem.activation};
}

std::optional<Activation> copy_of_any(const Activation* activation) {
  return activation ? std::optional(*activation) : std::nullopt;
}

Reals reals_of(const Array& array) { return {array.data()}; }

// A row-major input keeps its layout, unless its channels are too small to fill the kernels' vectors.
Shape norm_layout(const Array& x) {
  constexpr int64_t least_plane = 16;
  const bool is_planar = x.layout() == row_major(x.rank()) && x.numel() >= x.shape[0] * x.shape[1] * least_plane;
  return is_planar ? row_major(x.rank()) : channels_last(x.rank());
}

// The planes of a group lie end to end in a row-major input. Small ones are measured faster as one.
Array with_small_groups_joined(const Array& x, const NormShape& shape) {
  constexpr int64_t largest_group = 1 << 14;
  const int64_t length = shape.group_size * shape.count;
  if (shape.group_size == 1 || length > largest_group || !has_planes(x)) return x;
  return x.reshaped({shape.instances, shape.channels / shape.group_size, length});
}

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
  return problem.activation ? activated(*problem.activation, y) : y;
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

  const Shape layout = norm_layout(array_of(context.saved(0)));
  const Array x = dense(array_of(context.saved(0)), layout);
  const Array grad = dense(array_of(upstream), layout);
  const Normalization norm = normalization_of(problem, coefficients);
  const Array result = context.needs_grad(0) || norm.other_activation() ? x.empty_like(x.shape, layout) : Array();
  const NormGradientTerms terms{.sum = inverse_std.empty_like(),
                                .centred_sum = inverse_std.empty_like(),
                                .slope = inverse_std.empty_like(),
                                .offset = inverse_std.empty_like(),
                                .passed = result};
  Gradients grads(3);
  if (context.needs_grad(0)) grads[0] = wrap(result);
  for (const std::size_t parameter : {1, 2}) {
    if (context.needs_grad(parameter)) grads[parameter] = wrap(x.empty_like({x.shape[1]}));
  }
  backend(x).norm_backward(array_or_none(grads[0]), grad, x, norm, terms,
                           {.shape = problem.shape_for(x),
                            .is_double = x.dtype == DType::Float64,
                            .slope = reals_of(terms.slope),
                            .offset = reals_of(terms.offset),
                            .weight_grad = reals_of(array_or_none(grads[1])),
                            .bias_grad = reals_of(array_or_none(grads[2])),
                            .sum = reals_of(terms.sum),
                            .centred_sum = reals_of(terms.centred_sum),
                            .inverse_std = reals_of(inverse_std),
                            .scale = reals_of(norm.scale),
                            .uses_input_stats = problem.uses_input_stats});
  return grads;
}

// With `uses_input_stats`, any running statistics are updated. Without it, they are the mean and the variance.
// `batches` is an Int64 on the input's device that counts the updates, or is undefined.
Tensor normalize(const NormProblem& problem, const Tensor& x, const NormOptions& options,
                 const ChannelMoments& known = {}, const Tensor& batches = {}) {
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  if (x.numel() == 0) {  // the kernels take no empty input, but the result must still be on the tape
    const Tensor unit = ones({x.size(1)}, x.options());
    return norm_formula({.name = problem.name,
                         .instances = 1,
                         .groups = 1,
                         .eps = problem.eps,
                         .uses_input_stats = false,
                         .activation = problem.activation},
                        {x, weight, bias}, unit, unit);
  }
  const ProfileScope scope(problem.name, array_of(x).shape);
  const Shape layout = norm_layout(array_of(x));
  const Array input = dense(array_of(x), layout);
  const Array result = input.empty_like(input.shape, layout);
  const Array coefficients = input.empty_like({CoefficientCount, problem.instances, x.size(1)});
  const Normalization norm = normalization_of(problem, coefficients);
  const auto contiguous_or_none = [](const Tensor& tensor) { return contiguous(array_or_none(tensor)); };
  const Array weights = contiguous_or_none(weight);
  const Array biases = contiguous_or_none(bias);
  const Array running_mean = contiguous_or_none(options.running_mean);
  const Array running_var = contiguous_or_none(options.running_var);
  const NormShape shape = problem.shape_for(input);
  const Array measured = with_small_groups_joined(input, shape);
  const bool measures = problem.uses_input_stats && !known.mean.defined();
  const Array mean = measures                   ? input.empty_like({problem.instances, measured.shape[1]})
                     : problem.uses_input_stats ? known.mean
                                                : running_mean;
  const Array variance = measures ? mean.empty_like() : problem.uses_input_stats ? known.variance : running_var;
  const bool tracks = problem.uses_input_stats && running_mean.defined();

  const NormMoments moments{.of = measures ? measured : Array(), .mean = mean, .variance = variance};
  backend(input).norm_forward(result, input, norm, moments,
                              {.shape = shape,
                               .is_double = input.dtype == DType::Float64,
                               .mean = reals_of(norm.mean),
                               .inverse_std = reals_of(coefficients.select(0, InverseStd)),
                               .scale = reals_of(norm.scale),
                               .shift = reals_of(norm.shift),
                               .part_mean = reals_of(mean),
                               .part_variance = reals_of(variance),
                               .parts = measured.shape[1] / problem.groups,
                               .weight = reals_of(weights),
                               .bias = reals_of(biases),
                               .eps = problem.eps,
                               .running_mean = tracks ? reals_of(running_mean) : Reals{},
                               .running_var = tracks ? reals_of(running_var) : Reals{},
                               .momentum = options.momentum,
                               .batches = array_or_none(batches).data<int64_t>()});
  if (tracks) {
    finish_write(options.running_mean, running_mean);
    finish_write(options.running_var, running_var);
  }
  if (batches.defined()) array_of(batches).count_write();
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

Tensor detail::channel_norm(NormScope scope, const Tensor& x, const NormOptions& options, const Activation* activation,
                            const ChannelMoments* moments, const Tensor& batches) {
  const char* op = name_of(scope);
  if (is_tracing())
    return traced(op, {x, options.weight, options.bias, options.running_mean, options.running_var, batches},
                  {{"training", options.training}, {"momentum", options.momentum}, {"eps", options.eps}});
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
                            .activation = copy_of_any(activation)};
  const int64_t count = x.numel() == 0 ? 0 : x.numel() / (problem.instances * channels);

  if (options.training) {
    require(count != 1, op, ": training needs more than one value for each channel, got shape ", array_of(x).shape,
            "; use a larger input, or eval()");
    if (tracks) {
      require_writable(op, options.running_mean);
      require_writable(op, options.running_var);
    }
  }
  const ChannelMoments known = moments != nullptr ? *moments : ChannelMoments{};
  if (!batches.defined()) return normalize(problem, x, options, known);
  require_writable(op, batches);
  // Counting in the norm's kernel saves a GPU a launch.
  if (x.numel() > 0 && batches.numel() == 1 && batches.dtype() == DType::Int64 && batches.device() == x.device())
    return normalize(problem, x, options, known, batches);
  Tensor result = normalize(problem, x, options, known);
  batches.add_(1);
  return result;
}

Tensor batch_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Batch, x, options, /*activation=*/nullptr);
}
Tensor instance_norm(const Tensor& x, const NormOptions& options) {
  return channel_norm(NormScope::Instance, x, options, /*activation=*/nullptr);
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const AffineNormOptions& options) {
  return grouped_norm(x, num_groups, options, /*activation=*/nullptr);
}

Tensor detail::grouped_norm(const Tensor& x, int64_t num_groups, const AffineNormOptions& options,
                            const Activation* activation) {
  if (is_tracing())
    return traced("group_norm", {x, options.weight, options.bias}, {{"groups", num_groups}, {"eps", options.eps}});
  require_per_channel("group_norm", x, {options.weight, options.bias}, options.eps);
  require(num_groups > 0 && x.size(1) % num_groups == 0, "group_norm: ", num_groups,
          " groups do not divide the channels of shape ", x.shape());
  return normalize({.name = "group_norm",
                    .instances = x.size(0),
                    .groups = num_groups,
                    .eps = options.eps,
                    .uses_input_stats = true,
                    .activation = copy_of_any(activation)},
                   x, {.weight = options.weight, .bias = options.bias});
}

}  // namespace hem

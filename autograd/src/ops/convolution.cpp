// Convolution of (N, C, ...) with a weight of (out, C / groups, kernel...), in one to three spatial axes.
//
// There are three kernels: `forward`, `input_grad` and `weight_grad`. Each takes two of the input, the weight and the
// output's gradient, and is linear in both. So the derivatives of each kernel are the other two, which gives
// derivatives of any order. A transposed convolution is `input_grad`, used as a forward pass.

#include <algorithm>
#include <cmath>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// The checked geometry that all three kernels share.
struct ConvProblem {
  std::string name;
  Convolution conv = {};
  Shape input = {};  // like `output`, with a batch axis
  Shape weight;
  Shape output = {};

  // The fill value is a constant, so it drops out of any derivative by the input.
  ConvProblem without_fill() const {
    ConvProblem problem = *this;
    problem.conv.fill = 0;
    return problem;
  }
};

Tensor forward(const ConvProblem& problem, const Tensor& x, const Tensor& weight, const Tensor& bias,
               const Activation* activation = nullptr, ChannelMoments* moments = nullptr, const Tensor& residual = {});
Tensor weight_grad(const ConvProblem& problem, const Tensor& grad, const Tensor& x);

// A kernel can apply an activation at once, unless the tape needs the values before it.
Epilogue epilogue_for(const Tensor& x, const Tensor& weight, const Tensor& bias, const Activation* activation,
                      const Tensor& residual) {
  Epilogue epilogue{.bias = contiguous(array_or_none(bias))};
  if (residual.defined()) epilogue.residual = channels_last_array(residual);
  const bool records = needs_record(x) || needs_record(weight) || (bias.defined() && needs_record(bias));
  if (activation != nullptr && (activation->reads_output || !records)) epilogue.activation = *activation;
  return epilogue;
}

Tensor with_activation(const Tensor& result, const Epilogue& epilogue, const Activation* activation) {
  if (activation == nullptr) return result;
  return epilogue.activation ? recorded_as_activated(*activation, result) : activated(*activation, result);
}

Array filter_array(const Tensor& weight) {
  return dense(array_of(weight), filter_layout(weight.device(), weight.dim()));
}

// A GPU reads a first layer's row-major input in place.
Array input_array(const Tensor& x) {
  return x.device().is_cuda() && x.is_contiguous() ? array_of(x) : channels_last_array(x);
}

// The gradient is read two or three times, so its layout is changed once, here.
Tensor in_channels_last(const Tensor& grad) { return is_grad_enabled() ? grad : wrap(channels_last_array(grad)); }

Tensor bias_grad(const Tensor& grad) {
  std::vector<int64_t> all_but_channels{0};
  for (int64_t axis = 2; axis < grad.dim(); ++axis) all_but_channels.push_back(axis);
  return grad.sum(all_but_channels);
}

// The bias and the activation are those of a transposed convolution.
Tensor input_grad(const ConvProblem& problem, const Tensor& grad, const Tensor& weight, const Tensor& bias = {},
                  const Activation* activation = nullptr, const Tensor& residual = {}) {
  const ProfileScope scope(problem.name, problem.weight, " input gradient");
  const Array result = new_channels_last(grad, problem.input);
  const Epilogue epilogue = epilogue_for(grad, weight, bias, activation, residual);
  if (result.numel() > 0)
    backend(result).convolve_input_grad(result, channels_last_array(grad), filter_array(weight), problem.conv,
                                        epilogue);
  const Tensor recorded = record_builtin(
      problem.name, wrap(result),
      {.inputs = {grad, weight, bias}, .saved = {saved_if_needed_by(weight, grad), saved_if_needed_by(grad, weight)}},
      [problem = problem.without_fill()](const Tensor& given, const Context& context) {
        const Tensor upstream = in_channels_last(given);
        return Gradients{context.needs_grad(0) ? forward(problem, upstream, context.saved(1), {}) : Tensor(),
                         context.needs_grad(1) ? weight_grad(problem, context.saved(0), upstream) : Tensor(),
                         context.needs_grad(2) ? bias_grad(upstream) : Tensor()};
      });
  return with_activation(recorded, epilogue, activation);
}

Tensor weight_grad(const ConvProblem& problem, const Tensor& grad, const Tensor& x) {
  const ProfileScope scope(problem.name, problem.weight, " weight gradient");
  const Array result = array_of(grad).empty_like(problem.weight, filter_layout(grad.device(), grad.dim()));
  if (grad.numel() > 0) {
    backend(result).convolve_weight_grad(result, channels_last_array(grad), input_array(x), problem.conv);
  } else {
    fill(result, 0);
  }
  return record_builtin(problem.name, wrap(result),
                        {.inputs = {grad, x}, .saved = {saved_if_needed_by(x, grad), saved_if_needed_by(grad, x)}},
                        [problem](const Tensor& upstream, const Context& context) {
                          return Gradients{
                              context.needs_grad(0) ? forward(problem, context.saved(1), upstream, {}) : Tensor(),
                              context.needs_grad(1) ? input_grad(problem, context.saved(0), upstream) : Tensor()};
                        });
}

Tensor forward(const ConvProblem& problem, const Tensor& x, const Tensor& weight, const Tensor& bias,
               const Activation* activation, ChannelMoments* moments, const Tensor& residual) {
  const ProfileScope scope(problem.name, problem.weight);
  const Array result = new_channels_last(x, problem.output);
  Epilogue epilogue = epilogue_for(x, weight, bias, activation, residual);
  epilogue.moments = moments;
  if (result.numel() > 0)
    backend(result).convolve(result, input_array(x), filter_array(weight), problem.conv, epilogue);
  const Tensor recorded = record_builtin(
      problem.name, wrap(result),
      {.inputs = {x, weight, bias}, .saved = {saved_if_needed_by(weight, x), saved_if_needed_by(x, weight)}},
      [problem](const Tensor& upstream, const Context& context) {
        const Tensor grad = in_channels_last(upstream);
        return Gradients{context.needs_grad(0) ? input_grad(problem, grad, context.saved(1)) : Tensor(),
                         context.needs_grad(1) ? weight_grad(problem, grad, context.saved(0)) : Tensor(),
                         context.needs_grad(2) ? bias_grad(grad) : Tensor()};
      });
  return with_activation(recorded, epilogue, activation);
}

void require_parameters(std::string_view op, int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                        int64_t groups, bool transposed) {
  require_real(op, x, {weight, bias});
  const Shape& shape = array_of(weight).shape;
  require(shape.rank() == dims + 2 && weight.numel() > 0, op, ": needs a weight with ", dims + 2,
          " axes, none of them empty, got shape ", shape);
  require(groups > 0 && shape[0] % groups == 0, op,
          ": groups must be positive and divide the first axis of the weight ", shape, ", got ", groups);
  const Shape outputs{transposed ? shape[1] * groups : shape[0]};
  if (bias.defined())
    require(bias.shape() == outputs, op, ": a weight of shape ", shape, " needs a bias of shape ", outputs, ", got ",
            bias.shape());
}

void require_channels(std::string_view op, const Shape& weight, int64_t wanted, const Shape& input, int64_t given) {
  require(wanted == given, op, ": a weight of shape ", weight, " needs ", wanted,
          " input channels, but the input of shape ", input, " has ", given);
}

// A stride has no effect on a single output, nor a dilation on a kernel of one tap. Setting them to 1 there lets the
// back ends use their faster algorithms.
WindowAxis simplified(WindowAxis axis) {
  if (axis.out == 1) axis.stride = 1;
  if (axis.kernel == 1) axis.dilation = 1;
  return axis;
}

ConvProblem checked_problem(int64_t dims, const Shape& given, const Shape& weight, const ConvOptions& options) {
  ConvProblem problem{.name = op_name("conv", dims), .weight = weight};
  const std::string& op = problem.name;
  problem.input = batched_shape(op, dims, given);
  require_channels(op, weight, weight[1] * options.groups, given, problem.input[1]);
  const Shape strides = expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const std::vector<PadMode> modes = expand_option(op, "padding_mode", options.padding_mode, dims);

  problem.conv = Convolution{.window = Window{.batch = problem.input[0], .channels = problem.input[1]},
                             .out_channels = weight[0],
                             .groups = options.groups};
  problem.output = {problem.input[0], weight[0]};
  for (int64_t axis = 0; axis < dims; ++axis) {
    const int64_t size = problem.input[axis + 2];
    const int64_t extent = kernel_extent(op, weight[axis + 2], dilations[axis]);
    // `same` adds just enough for ceil(size / stride) windows.
    const int64_t total = options.padding.is_same()
                              ? std::max<int64_t>((size - 1) / strides[axis] * strides[axis] + extent - size, 0)
                              : 2 * amounts[axis];
    const AxisMap map =
        map_axis(op, {.axis = axis + 2, .before = total / 2, .after = total - total / 2, .mode = modes[axis]}, size);
    require(map.padded >= extent, op, ": the kernel of the weight ", weight, " covers ", extent, " on spatial axis ",
            axis, ", but the input of shape ", given, " has only ", map.padded, " there with its padding");
    const int64_t out = (map.padded - extent) / strides[axis] + 1;
    window_axis(problem.conv.window, dims, axis) = simplified(
        {.map = map, .kernel = weight[axis + 2], .stride = strides[axis], .dilation = dilations[axis], .out = out});
    problem.output.push_back(out);
  }
  return problem;
}

// Whether any padded position holds the fill value.
bool adds_fill(const AxisMap& map) {
  return map.mode == PadMode::Constant && map.interior_end() - map.interior_begin() < map.padded;
}

// Merges the padding of an earlier layer into the convolution's own, so that no padded copy is needed. There is one map
// for each axis and one fill value, so on each axis only one of the two may pad, unless both add zeros. Two
// reflections, say, are not a wider reflection. Gives false, and changes nothing, where they cannot be merged.
bool merge_padding(ConvProblem& problem, const PadMap& input_padding, int64_t dims) {
  const auto spatial = input_padding.axes.end() - dims;
  if (!std::all_of(input_padding.axes.begin(), spatial, std::mem_fn(&AxisMap::is_identity))) return false;
  ConvProblem merged = problem;
  merged.conv.fill = std::any_of(spatial, input_padding.axes.end(), adds_fill) ? input_padding.fill.to<double>() : 0;
  for (int64_t axis = 0; axis < dims; ++axis) {
    AxisMap& own = window_axis(merged.conv.window, dims, axis).map;
    const AxisMap& first = spatial[axis];
    if (first.size == 0 || (adds_fill(own) && merged.conv.fill != 0)) return false;
    const bool both_add_zeros = adds_fill(own) && first.mode == PadMode::Constant &&
                                first.interior_end() - first.interior_begin() == first.size;
    if (both_add_zeros) {
      own = AxisMap::constant(first.size, own.padded, own.before + first.before);
    } else if (own.is_identity()) {
      own = first;
    } else if (!first.is_identity()) {
      return false;
    }
    merged.input[axis + 2] = first.size;
  }
  problem = std::move(merged);
  return true;
}

}  // namespace

Tensor detail::convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const ConvOptions& options, const PadMap* input_padding, const Activation* activation,
                           ChannelMoments* moments, const Tensor& residual) {
  if (is_tracing())
    return traced("conv", {x, weight, bias},
                  {{"dims", dims},
                   {"stride", options.stride},
                   {"padding", Ints(options.padding)},
                   {"same", options.padding.is_same()},
                   {"dilation", options.dilation},
                   {"groups", options.groups},
                   {"padding_mode", options.padding_mode}});
  require_parameters(op_name("conv", dims), dims, x, weight, bias, options.groups, /*transposed=*/false);
  ConvProblem problem =
      checked_problem(dims, input_padding ? input_padding->output_shape() : x.shape(), weight.shape(), options);
  const Tensor input =
      input_padding == nullptr || merge_padding(problem, *input_padding, dims) ? x : pad(x, *input_padding);
  return with_batch(dims, input, [&](const Tensor& batch) {
    return forward(problem, batch, weight, bias, activation, moments, residual);
  });
}

Tensor detail::transposed_convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                                      const ConvTransposeOptions& options, const Activation* activation,
                                      const Tensor& residual) {
  if (is_tracing())
    return traced("conv_transpose", {x, weight, bias},
                  {{"dims", dims},
                   {"stride", options.stride},
                   {"padding", options.padding},
                   {"output_padding", options.output_padding},
                   {"dilation", options.dilation},
                   {"groups", options.groups},
                   {"padding_mode", options.padding_mode}});
  const std::string op = op_name("conv_transpose", dims);
  require_parameters(op, dims, x, weight, bias, options.groups, /*transposed=*/true);
  // This describes the ordinary convolution whose input gradient is wanted, so `x` has the shape of its output.
  ConvProblem problem{.name = op, .weight = weight.shape(), .output = batched_shape(op, dims, x.shape())};
  require_channels(op, problem.weight, problem.weight[0], x.shape(), problem.output[1]);
  const Shape strides = expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const Shape extras = expand_sizes(op, "output_padding", options.output_padding, dims, 0);
  const std::vector<PadMode> modes = expand_option(op, "padding_mode", options.padding_mode, dims);

  problem.input = {problem.output[0], problem.weight[1] * options.groups};
  problem.conv = Convolution{.window = Window{.batch = problem.input[0], .channels = problem.input[1]},
                             .out_channels = problem.weight[0],
                             .groups = options.groups};
  for (int64_t axis = 0; axis < dims; ++axis) {
    require(extras[axis] < std::max(strides[axis], dilations[axis]), op, ": output_padding ", extras,
            " must be less than the stride ", strides, " or the dilation ", dilations);
    const int64_t out = problem.output[axis + 2];
    const int64_t extent = kernel_extent(op, problem.weight[axis + 2], dilations[axis]);
    require(out - 1 <= max_extent / strides[axis], op, ": an input of size ", out, " with stride ", strides[axis],
            " is too large");
    const int64_t size = (out - 1) * strides[axis] + extent - 2 * amounts[axis] + extras[axis];
    require(size > 0, op, ": padding ", amounts, " leaves no output for an input of shape ", array_of(x).shape,
            " and a weight of shape ", problem.weight);
    const AxisMap map =
        map_axis(op, {.axis = axis + 2, .before = amounts[axis], .after = amounts[axis], .mode = modes[axis]}, size);
    window_axis(problem.conv.window, dims, axis) = simplified({.map = map,
                                                               .kernel = problem.weight[axis + 2],
                                                               .stride = strides[axis],
                                                               .dilation = dilations[axis],
                                                               .out = out});
    problem.input.push_back(size);
  }
  return with_batch(
      dims, x, [&](const Tensor& batch) { return input_grad(problem, batch, weight, bias, activation, residual); });
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(3, x, weight, bias, options);
}

}  // namespace hem

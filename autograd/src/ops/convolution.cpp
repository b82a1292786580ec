#include <algorithm>
#include <cmath>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// A convolution and its two gradients are three views of one form that is linear in the input, the weight and the
// upstream gradient. So the derivatives of each are the other two.
struct Plan {
  std::string name;
  Convolution conv;
  Shape input;
  Shape weight;
  Shape output;

  // A change of the input leaves the fill as it is.
  Plan without_fill() const {
    Plan plan = *this;
    plan.conv.fill = 0;
    return plan;
  }
};

Tensor forward(const Plan& plan, const Tensor& x, const Tensor& weight, const Tensor& bias);
Tensor weight_grad(const Plan& plan, const Tensor& grad, const Tensor& x);

Tensor input_grad(const Plan& plan, const Tensor& grad, const Tensor& weight) {
  const ProfileScope scope(plan.name, plan.weight, " input gradient");
  const Array result = new_channels_last(grad, plan.input);
  if (result.numel() > 0)
    backend(result).convolve_input_grad(result, channels_last_array(grad), contiguous(array_of(weight)), plan.conv);
  return record(plan.name, wrap(result), builtin({grad, weight}, {saved_for(weight, grad), saved_for(grad, weight)}),
                [plan = plan.without_fill()](const Tensor& upstream, const Context& context) {
                  return Gradients{context.needs_grad(0) ? forward(plan, upstream, context.saved(1), {}) : Tensor(),
                                   context.needs_grad(1) ? weight_grad(plan, context.saved(0), upstream) : Tensor()};
                });
}

Tensor weight_grad(const Plan& plan, const Tensor& grad, const Tensor& x) {
  const ProfileScope scope(plan.name, plan.weight, " weight gradient");
  const Array result = array_of(grad).empty_like(plan.weight);
  if (grad.numel() > 0) {
    backend(result).convolve_weight_grad(result, channels_last_array(grad), channels_last_array(x), plan.conv);
  } else {
    fill(result, 0);
  }
  return record(plan.name, wrap(result), builtin({grad, x}, {saved_for(x, grad), saved_for(grad, x)}),
                [plan](const Tensor& upstream, const Context& context) {
                  return Gradients{context.needs_grad(0) ? forward(plan, context.saved(1), upstream, {}) : Tensor(),
                                   context.needs_grad(1) ? input_grad(plan, context.saved(0), upstream) : Tensor()};
                });
}

Tensor forward(const Plan& plan, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const ProfileScope scope(plan.name, plan.weight);
  const Array result = new_channels_last(x, plan.output);
  if (result.numel() > 0) {
    backend(result).convolve(result, channels_last_array(x), contiguous(array_of(weight)),
                             contiguous(array_or_none(bias)), plan.conv);
  }
  return record(plan.name, wrap(result), builtin({x, weight, bias}, {saved_for(weight, x), saved_for(x, weight)}),
                [plan](const Tensor& upstream, const Context& context) {
                  const Tensor grad = is_grad_enabled() ? upstream : wrap(channels_last_array(upstream));
                  std::vector<int64_t> all_but_channels{0};
                  for (int64_t axis = 2; axis < grad.dim(); ++axis) all_but_channels.push_back(axis);
                  return Gradients{context.needs_grad(0) ? input_grad(plan, grad, context.saved(1)) : Tensor(),
                                   context.needs_grad(1) ? weight_grad(plan, grad, context.saved(0)) : Tensor(),
                                   context.needs_grad(2) ? grad.sum(all_but_channels) : Tensor()};
                });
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

Plan plan_convolution(int64_t dims, const Shape& given, const Shape& weight, const ConvOptions& options) {
  Plan plan{op_name("conv", dims), {}, {}, weight, {}};
  const std::string& op = plan.name;
  plan.input = batched_shape(op, dims, given);
  require_channels(op, weight, weight[1] * options.groups, given, plan.input[1]);
  const Shape strides = expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const std::vector<PadMode> modes = expand_option(op, "padding_mode", options.padding_mode, dims);

  plan.conv = {{plan.input[0], plan.input[1], {}}, weight[0], options.groups};
  plan.output = {plan.input[0], weight[0]};
  for (int64_t axis = 0; axis < dims; ++axis) {
    const int64_t size = plan.input[axis + 2];
    const int64_t extent = kernel_extent(op, weight[axis + 2], dilations[axis]);
    const int64_t total = options.padding.is_same()
                              ? std::max<int64_t>((size - 1) / strides[axis] * strides[axis] + extent - size, 0)
                              : 2 * amounts[axis];
    const AxisMap map = map_axis(op, {axis + 2, total / 2, total - total / 2, modes[axis]}, size);
    require(map.padded >= extent, op, ": the kernel of the weight ", weight, " covers ", extent, " on spatial axis ",
            axis, ", but the input of shape ", given, " has only ", map.padded, " there with its padding");
    const int64_t out = (map.padded - extent) / strides[axis] + 1;
    window_axis(plan.conv.window, dims, axis) = {map, weight[axis + 2], out == 1 ? 1 : strides[axis],
                                                 extent == 1 ? 1 : dilations[axis], out};
    plan.output.push_back(out);
  }
  return plan;
}

bool adds_fill(const AxisMap& map) {
  return map.mode == PadMode::Constant && map.interior_end() - map.interior_begin() < map.padded;
}

// Makes the plan read through `before`, if one map for each axis and one fill value can express both paddings.
bool absorb(Plan& plan, const PadMap& before, int64_t dims) {
  const auto spatial = before.axes.end() - dims;
  if (!std::all_of(before.axes.begin(), spatial, std::mem_fn(&AxisMap::is_identity))) return false;
  Plan merged = plan;
  merged.conv.fill = std::any_of(spatial, before.axes.end(), adds_fill) ? before.fill.to<double>() : 0;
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
  plan = std::move(merged);
  return true;
}

}  // namespace

Tensor detail::convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const ConvOptions& options, const PadMap* before) {
  require_parameters(op_name("conv", dims), dims, x, weight, bias, options.groups, false);
  Plan plan = plan_convolution(dims, before ? before->output_shape() : x.shape(), weight.shape(), options);
  const Tensor input = before == nullptr || absorb(plan, *before, dims) ? x : pad(x, *before);
  return with_batch(dims, input, [&](const Tensor& batch) { return forward(plan, batch, weight, bias); });
}

Tensor detail::transposed_convolution(int64_t dims, const Tensor& x, const Tensor& weight, const Tensor& bias,
                                      const ConvTransposeOptions& options) {
  const std::string op = op_name("conv_transpose", dims);
  require_parameters(op, dims, x, weight, bias, options.groups, true);
  // The plan is that of the convolution whose adjoint this is, so its output is the input here.
  Plan plan{op, {}, {}, weight.shape(), batched_shape(op, dims, x.shape())};
  require_channels(op, plan.weight, plan.weight[0], x.shape(), plan.output[1]);
  const Shape strides = expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const Shape extras = expand_sizes(op, "output_padding", options.output_padding, dims, 0);
  const std::vector<PadMode> modes = expand_option(op, "padding_mode", options.padding_mode, dims);

  plan.input = {plan.output[0], plan.weight[1] * options.groups};
  plan.conv = {{plan.input[0], plan.input[1], {}}, plan.weight[0], options.groups};
  for (int64_t axis = 0; axis < dims; ++axis) {
    require(extras[axis] < std::max(strides[axis], dilations[axis]), op, ": output_padding ", extras,
            " must be less than the stride ", strides, " or the dilation ", dilations);
    const int64_t out = plan.output[axis + 2];
    const int64_t extent = kernel_extent(op, plan.weight[axis + 2], dilations[axis]);
    const int64_t size = kernel_extent(op, out, strides[axis]) - 1 + extent - 2 * amounts[axis] + extras[axis];
    require(size > 0, op, ": padding ", amounts, " leaves no output for an input of shape ", array_of(x).shape,
            " and a weight of shape ", plan.weight);
    window_axis(plan.conv.window, dims, axis) = {
        map_axis(op, {axis + 2, amounts[axis], amounts[axis], modes[axis]}, size), plan.weight[axis + 2],
        out == 1 ? 1 : strides[axis], extent == 1 ? 1 : dilations[axis], out};
    plan.input.push_back(size);
  }
  return with_batch(dims, x, [&](const Tensor& batch) {
    const Tensor result = input_grad(plan, batch, weight);
    return bias.defined() ? result + along_channels(bias, dims + 2) : result;
  });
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

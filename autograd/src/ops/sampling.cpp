// Sampling at a grid's points is linear in the image, and its adjoint spreads a value over the same pixels. Its
// derivative by a coordinate is sampling again, with the derivatives of the weights. So three kernels give every
// derivative.

#include <hem/ops/sampling.hpp>
#include <hem/ops/shaping.hpp>

#include "autograd/src/ops/spatial.hpp"
#include "framework/src/kernels/grid_sampling.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor sample(const Tensor& x, const Tensor& grid, const GridSampling& sampling);

// The gradient of the grid, from that of the samples of `x`.
Tensor grid_grad(const Tensor& grad, const Tensor& x, const Tensor& grid, const GridSampling& sampling) {
  if (is_grad_enabled()) {
    std::vector<Tensor> slopes;
    for (int axis = 0; axis < sampling.dims; ++axis) {
      GridSampling derivative = sampling;
      ++derivative.derivatives[axis];
      slopes.push_back((grad * sample(x, grid, derivative)).sum(1));
    }
    return stack(slopes, -1);
  }
  const Array result = array_of(grid).empty_like(grid.shape());
  if (result.numel() > 0)
    backend(result).grid_sample_grid_grad(result, channels_last_array(grad), channels_last_array(x),
                                          contiguous(array_of(grid)), sampling);
  return wrap(result);
}

Tensor spread(const Tensor& values, const Tensor& grid, const GridSampling& sampling, const Shape& shape) {
  const Array result = new_channels_last(values, shape);
  if (values.numel() > 0) {
    backend(result).grid_sample_input_grad(result, channels_last_array(values), contiguous(array_of(grid)), sampling);
  } else {
    fill(result, 0);
  }
  return record_builtin("grid_sample_backward", wrap(result),
                        {.inputs = {values, grid}, .saved = {saved_if_needed_by(grid, values), grid}},
                        [sampling](const Tensor& grad, const Context& context) {
                          return Gradients{context.needs_grad(0) ? sample(grad, context.saved(1), sampling) : Tensor(),
                                           context.needs_grad(1)
                                               ? grid_grad(context.saved(0), grad, context.saved(1), sampling)
                                               : Tensor()};
                        });
}

Tensor sample(const Tensor& x, const Tensor& grid, const GridSampling& sampling) {
  Shape shape = grid.shape();
  shape.erase(grid.dim() - 1);
  shape.insert(1, sampling.channels);
  const ProfileScope scope("grid_sample", shape);
  const Array result = new_channels_last(x, shape);
  if (result.numel() > 0)
    backend(result).grid_sample(result, channels_last_array(x), contiguous(array_of(grid)), sampling);
  return record_builtin(
      "grid_sample", wrap(result), {.inputs = {x, grid}, .saved = {saved_if_needed_by(grid, x), grid}},
      [sampling](const Tensor& grad, const Context& context) {
        return Gradients{
            context.needs_grad(0) ? spread(grad, context.saved(1), sampling, context.input_shape(0)) : Tensor(),
            context.needs_grad(1) ? grid_grad(grad, context.saved(0), context.saved(1), sampling) : Tensor()};
      });
}

int taps_of(InterpolateMode mode) {
  switch (mode) {
    case InterpolateMode::Nearest:
      return 1;
    case InterpolateMode::Linear:
    case InterpolateMode::Bilinear:
    case InterpolateMode::Trilinear:
      return 2;
    case InterpolateMode::Bicubic:
      return 4;
  }
  unhandled("InterpolateMode", mode);
}

PadMode mode_of_axis(const GridSampleOptions& options, int64_t size) {
  switch (options.padding_mode) {
    case PadMode::Reflect:  // a single pixel has no mirror image but itself
      return options.align_corners && size > 1 ? PadMode::Reflect : PadMode::Symmetric;
    case PadMode::Constant:
    case PadMode::Replicate:
    case PadMode::Circular:
    case PadMode::Symmetric:
      return options.padding_mode;
  }
  unhandled("PadMode", options.padding_mode);
}

}  // namespace

Tensor grid_sample(const TensorArg& x, const Tensor& grid, const GridSampleOptions& options) {
  if (is_tracing())
    return traced(
        "grid_sample", {x, grid},
        {{"mode", options.mode}, {"padding_mode", options.padding_mode}, {"align_corners", options.align_corners}});
  constexpr std::string_view op = "grid_sample";
  require_real(op, x, {grid});
  const int64_t dims = x.dim() - 2;
  require((dims == 2 || dims == 3) && grid.dim() == x.dim() && grid.size(0) == x.size(0) && grid.size(-1) == dims, op,
          ": needs (N, C, H, W) and a grid of (N, H', W', 2), or (N, C, D, H, W) and (N, D', H', W', 3), got ",
          x.shape(), " and ", grid.shape());
  require(options.mode != (dims == 2 ? InterpolateMode::Trilinear : InterpolateMode::Bicubic), op,
          ": bicubic mode needs 4 axes and trilinear mode 5, got shape ", x.shape());
  batched_shape(op, dims, x.shape());
  GridSampling sampling{.batch = x.size(0),
                        .channels = x.size(1),
                        .dims = static_cast<int>(dims),
                        .taps = taps_of(options.mode),
                        .align_corners = options.align_corners};
  for (int64_t axis = 0; axis < dims; ++axis) {
    const int64_t size = x.size(-1 - axis);
    sampling.maps[axis] = AxisMap::identity(size);
    sampling.maps[axis].mode = mode_of_axis(options, size);
    sampling.pixels *= size;
    sampling.points *= grid.size(1 + axis);
  }
  return sample(x, grid, sampling);
}

Tensor affine_grid(const TensorArg& theta, const Shape& size, bool align_corners) {
  if (is_tracing()) return traced("affine_grid", {theta}, {{"size", size}, {"align_corners", align_corners}});
  constexpr std::string_view op = "affine_grid";
  require_real(op, theta);
  const int64_t dims = size.rank() - 2;
  require((dims == 2 || dims == 3) && theta.shape() == Shape{size[0], dims, dims + 1}, op,
          ": needs (N, 2, 3) for a size of (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W), got ", theta.shape(),
          " for ", size);
  Shape shape = batched_shape(op, dims, size);
  shape.erase(0);
  shape[0] = dims + 1;
  // Each pixel's own coordinates, and a 1 for the translation.
  const Tensor points = ones(shape, theta.options());
  for (int64_t axis = 1; axis <= dims; ++axis) {
    const auto length = static_cast<double>(shape[axis]);
    const double last = align_corners && length > 1 ? 1 : 1 - 1 / length;
    points.select(0, dims - axis).transpose(axis - 1, -1).copy_(linspace(-last, last, shape[axis], theta.options()));
  }
  const Tensor moved = matmul(theta, points.flatten(1));
  shape[0] = size[0];
  shape.push_back(dims);
  return moved.transpose(1, 2).contiguous().reshape(shape);
}

}  // namespace hem

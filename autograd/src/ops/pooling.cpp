#include <algorithm>
#include <cmath>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// The windows of max or average pooling. Their maps are Constant, and reach as far as the last window does.
Window plan_pooling(std::string_view op, int64_t dims, const Tensor& x, const Ints& kernel_size,
                    const MaxPoolOptions& options) {
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape kernels = expand_sizes(op, "kernel_size", kernel_size, dims, 1);
  const Shape strides = options.stride.values().empty() ? kernels : expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  Window window{input[0], input[1], {}};
  for (int64_t axis = 0; axis < dims; ++axis) {
    const int64_t size = input[axis + 2];
    const int64_t extent = kernel_extent(op, kernels[axis], dilations[axis]);
    require(amounts[axis] <= kernels[axis] / 2, op, ": padding ", amounts, " must be at most half of kernel_size ",
            kernels);
    const int64_t room = size + 2 * amounts[axis] - extent + (options.ceil_mode ? strides[axis] - 1 : 0);
    require(room >= 0, op, ": kernel_size ", kernels, " does not fit an input of shape ", array_of(x).shape,
            " with padding ", amounts);
    int64_t out = room / strides[axis] + 1;
    // A window may not start in the padding at the end.
    if (options.ceil_mode && (out - 1) * strides[axis] >= size + amounts[axis]) --out;
    WindowAxis& along = window_axis(window, dims, axis);
    along = {{}, kernels[axis], strides[axis], dilations[axis], out};
    along.map = AxisMap::constant(size, std::max(along.span(out), size + amounts[axis]), amounts[axis]);
  }
  return window;
}

Shape window_shape(Window window, int64_t dims, bool of_output) {
  Shape shape{window.batch, window.channels};
  for (int64_t axis = 0; axis < dims; ++axis) {
    const WindowAxis& along = window_axis(window, dims, axis);
    shape.push_back(of_output ? along.out : along.map.size);
  }
  return shape;
}

// Once the positions of the maxima are fixed, max pooling is a linear gather, and its backward pass is the adjoint. So
// each of these two is the other's derivative.
Tensor max_pool_backward(const Tensor& grad, const Tensor& argmax, const Window& window);

Tensor max_pool_gather(const Tensor& x, const Tensor& argmax, const Window& window) {
  const Array result = new_channels_last(x, array_of(argmax).shape);
  if (result.numel() > 0) backend(result).max_pool_gather(result, channels_last_array(x), array_of(argmax), window);
  return record("max_pool_backward", wrap(result), builtin({x}, {argmax}),
                [window](const Tensor& upstream, const Context& context) {
                  return Gradients{max_pool_backward(upstream, context.saved(0), window)};
                });
}

Tensor max_pool_backward(const Tensor& grad, const Tensor& argmax, const Window& window) {
  const Array result = new_channels_last(grad, window_shape(window, grad.dim() - 2, /*of_output=*/false));
  if (result.numel() > 0)
    backend(result).max_pool_backward(result, channels_last_array(grad), array_of(argmax), window);
  return record("max_pool_backward", wrap(result), builtin({grad}, {argmax}),
                [window](const Tensor& upstream, const Context& context) {
                  return Gradients{max_pool_gather(upstream, context.saved(0), window)};
                });
}

Tensor resample(std::string_view name, const Tensor& x, int64_t axis, const Resampling& map, bool adjoint = false) {
  const Array& input = array_of(x);
  const ProfileScope scope(name, input.shape);
  const Shape layout = input.layout();
  Shape shape = input.shape;
  shape[axis] = adjoint ? map.size : map.out;
  const Array result = input.empty_like(shape, layout);
  if (result.numel() > 0) backend(result).resample(result, dense(input, layout), layout, axis, map, adjoint);
  return record(name, wrap(result), builtin({x}), [name, axis, map, adjoint](const Tensor& grad, const Context&) {
    return Gradients{resample(name, grad, axis, map, !adjoint)};
  });
}

// One map for each of the last axes; `name` is a literal. The innermost axis has the shortest runs of memory, so it
// goes when the tensor is smallest.
Tensor resample_last(std::string_view name, const Tensor& x, const std::vector<Resampling>& maps) {
  const int64_t dims = std::ssize(maps);
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < dims; ++axis) shape[x.dim() - dims + axis] = maps[axis].out;
  const bool grows = shape.numel() > x.numel();
  Tensor result = x;
  for (int64_t step = 0; step < dims; ++step) {
    const int64_t axis = grows ? dims - 1 - step : step;
    result = resample(name, result, x.dim() - dims + axis, maps[axis]);
  }
  return result;
}

}  // namespace

Tensor detail::max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  const std::string op = op_name("max_pool", dims);
  const Window window = plan_pooling(op, dims, x, kernel_size, options);
  // `argmax` holds kernel positions as floats, which are exact up to 2^24.
  constexpr int64_t most_taps = 1 << 24;
  require(Shape{window.axes[0].kernel, window.axes[1].kernel, window.axes[2].kernel}.numel() <= most_taps, op,
          ": a window may cover at most ", most_taps, " elements; use max()");
  const ProfileScope scope(op, array_of(x).shape);
  return with_batch(dims, x, [&](const Tensor& batch) {
    const Array result = new_channels_last(batch, window_shape(window, dims, /*of_output=*/true));
    const Array argmax = new_channels_last(batch, result.shape);
    if (result.numel() > 0) backend(result).max_pool(result, argmax, channels_last_array(batch), window);
    return record(op, wrap(result), builtin({batch}, {wrap(argmax)}),
                  [window](const Tensor& grad, const Context& context) {
                    return Gradients{max_pool_backward(grad, context.saved(0), window)};
                  });
  });
}

Tensor detail::avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  Window window = plan_pooling(op_name("avg_pool", dims), dims, x, kernel_size,
                               {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const WindowAxis& along = window_axis(window, dims, axis);
    maps.push_back({Resampling::Kind::Average, along.map.size, along.out, along.kernel, along.stride, along.map.before,
                    options.count_include_pad});
  }
  return resample_last("avg_pool", x, maps);
}

Tensor detail::adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size) {
  const std::string op = op_name("adaptive_avg_pool", dims);
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape sizes = expand_sizes(op, "output_size", output_size, dims, 1);
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    require(sizes[axis] <= max_extent / input[axis + 2], op, ": output_size ", sizes, " is too large");
    maps.push_back({Resampling::Kind::Adaptive, input[axis + 2], sizes[axis]});
  }
  return resample_last("adaptive_avg_pool", x, maps);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr std::string_view op = "interpolate";
  require_real(op, x);
  const int64_t dims = x.dim() - 2;
  require(dims >= 1 && dims <= 3, op, ": needs (N, C) and one to three more axes, got shape ", x.shape());
  const Shape input = batched_shape(op, dims, x.shape());
  const bool by_size = !options.size.values().empty();
  const bool nearest = options.mode == InterpolateMode::Nearest;
  require(by_size == options.scale_factor.values().empty(), op, ": needs either a size or a scale_factor");
  require(!nearest || !options.align_corners, op, ": align_corners has no meaning in nearest mode");
  require((options.mode != InterpolateMode::Bilinear || dims == 2) &&
              (options.mode != InterpolateMode::Trilinear || dims == 3),
          op, ": bilinear mode needs 4 axes and trilinear mode 5, got shape ", input);

  const Shape sizes = by_size ? expand_sizes(op, "size", options.size, dims, 1) : Shape();
  const std::vector<double> factors =
      by_size ? std::vector<double>() : expand_option(op, "scale_factor", options.scale_factor, dims);
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const auto size = static_cast<double>(input[axis + 2]);
    const double out = by_size ? static_cast<double>(sizes[axis]) : std::floor(size * factors[axis]);
    require(out >= 1 && out <= static_cast<double>(max_extent), op, ": the scale_factor makes ", out, " of the size ",
            input[axis + 2], " in shape ", input);
    const double free_scale = by_size || out == size ? size / out : 1 / factors[axis];
    maps.push_back({.kind = nearest ? Resampling::Kind::Nearest : Resampling::Kind::Linear,
                    .size = input[axis + 2],
                    .out = static_cast<int64_t>(out),
                    .scale = !options.align_corners ? free_scale
                             : out > 1              ? (size - 1) / (out - 1)
                                                    : 0,
                    .align_corners = options.align_corners});
  }
  return resample_last(op, x, maps);
}

Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return max_pool(1, x, kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return max_pool(2, x, kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return max_pool(3, x, kernel_size, options);
}
Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(1, x, kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(2, x, kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(3, x, kernel_size, options);
}
Tensor adaptive_avg_pool1d(const Tensor& x, const Ints& output_size) { return adaptive_avg_pool(1, x, output_size); }
Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size) { return adaptive_avg_pool(2, x, output_size); }
Tensor adaptive_avg_pool3d(const Tensor& x, const Ints& output_size) { return adaptive_avg_pool(3, x, output_size); }

}  // namespace hem

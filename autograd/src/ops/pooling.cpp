// Pooling and resizing of (N, C, ...). Max pooling slides a Window, and saves where each maximum was. Average pooling
// and resizing are linear and separable, so they apply one Resampling to each spatial axis in turn.

#include <algorithm>
#include <cmath>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"

namespace hem {

using namespace detail;

namespace {

// Checks the options of max or average pooling. Each axis gets Constant padding that reaches as far as its last window.
Window pooling_window(std::string_view op, int64_t dims, const Tensor& x, const Ints& kernel_size,
                      const MaxPoolOptions& options) {
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape kernels = expand_sizes(op, "kernel_size", kernel_size, dims, 1);
  const Shape strides = options.stride.values().empty() ? kernels : expand_sizes(op, "stride", options.stride, dims, 1);
  const Shape amounts = expand_sizes(op, "padding", options.padding, dims, 0);
  const Shape dilations = expand_sizes(op, "dilation", options.dilation, dims, 1);
  Window window{.batch = input[0], .channels = input[1]};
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
    along = {.kernel = kernels[axis], .stride = strides[axis], .dilation = dilations[axis], .out = out};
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
  return record_builtin("max_pool_backward", wrap(result), {.inputs = {x}, .saved = {argmax}},
                        [window](const Tensor& upstream, const Context& context) {
                          return Gradients{max_pool_backward(upstream, context.saved(0), window)};
                        });
}

Tensor max_pool_backward(const Tensor& grad, const Tensor& argmax, const Window& window) {
  const Array result = new_channels_last(grad, window_shape(window, grad.dim() - 2, /*of_output=*/false));
  if (result.numel() > 0)
    backend(result).max_pool_backward(result, channels_last_array(grad), array_of(argmax), window);
  return record_builtin("max_pool_backward", wrap(result), {.inputs = {grad}, .saved = {argmax}},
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
  const std::vector<Resampling> maps(input.rank() - axis, map);
  if (result.numel() > 0) backend(result).resample(result, dense(input, layout), layout, maps, adjoint);
  return record_builtin(name, wrap(result), {.inputs = {x}},
                        [name, axis, map, adjoint](const Tensor& grad, const Context&) {
                          return Gradients{resample(name, grad, axis, map, !adjoint)};
                        });
}

// Applies one map to each of the last axes. `name` must be a string literal. The last axis is the slowest to resample,
// since its runs of memory are the shortest, so it goes while the tensor is smallest: first if the tensor grows.
Tensor resample_last_axes(std::string_view name, const Tensor& x, const std::vector<Resampling>& maps) {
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

Resampling::Kind resampling_kind(InterpolateMode mode) {
  switch (mode) {
    case InterpolateMode::Nearest:
      return Resampling::Kind::Nearest;
    case InterpolateMode::Linear:
    case InterpolateMode::Bilinear:
    case InterpolateMode::Trilinear:
      return Resampling::Kind::Linear;
  }
  unhandled("InterpolateMode", mode);
}

}  // namespace

Tensor detail::max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  const std::string op = op_name("max_pool", dims);
  const Window window = pooling_window(op, dims, x, kernel_size, options);
  // `argmax` holds kernel positions as floats, which are exact up to 2^24.
  constexpr int64_t most_taps = 1 << 24;
  require(Shape{window.axes[0].kernel, window.axes[1].kernel, window.axes[2].kernel}.numel() <= most_taps, op,
          ": a window may cover at most ", most_taps, " elements; use max()");
  const ProfileScope scope(op, array_of(x).shape);
  return with_batch(dims, x, [&](const Tensor& batch) {
    const Array result = new_channels_last(batch, window_shape(window, dims, /*of_output=*/true));
    const Array argmax = new_channels_last(batch, result.shape);
    if (result.numel() > 0) backend(result).max_pool(result, argmax, channels_last_array(batch), window);
    return record_builtin(op, wrap(result), {.inputs = {batch}, .saved = {wrap(argmax)}},
                          [window](const Tensor& grad, const Context& context) {
                            return Gradients{max_pool_backward(grad, context.saved(0), window)};
                          });
  });
}

Tensor detail::avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  Window window =
      pooling_window(op_name("avg_pool", dims), dims, x, kernel_size,
                     {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const WindowAxis& along = window_axis(window, dims, axis);
    maps.push_back({.kind = Resampling::Kind::Average,
                    .size = along.map.size,
                    .out = along.out,
                    .kernel = along.kernel,
                    .stride = along.stride,
                    .padding = along.map.before,
                    .count_padding = options.count_include_pad});
  }
  return resample_last_axes("avg_pool", x, maps);
}

Tensor detail::adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size) {
  const std::string op = op_name("adaptive_avg_pool", dims);
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape sizes = expand_sizes(op, "output_size", output_size, dims, 1);
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    require(sizes[axis] <= max_extent / input[axis + 2], op, ": output_size ", sizes, " is too large");
    maps.push_back({.kind = Resampling::Kind::Adaptive, .size = input[axis + 2], .out = sizes[axis]});
  }
  return resample_last_axes("adaptive_avg_pool", x, maps);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr std::string_view op = "interpolate";
  require_real(op, x);
  const int64_t dims = x.dim() - 2;
  require(dims >= 1 && dims <= 3, op, ": needs (N, C) and one to three more axes, got shape ", x.shape());
  const Shape input = batched_shape(op, dims, x.shape());
  const bool by_size = !options.size.values().empty();
  const Resampling::Kind kind = resampling_kind(options.mode);
  require(by_size == options.scale_factor.values().empty(), op, ": needs either a size or a scale_factor");
  require(kind != Resampling::Kind::Nearest || !options.align_corners, op,
          ": align_corners has no meaning in nearest mode");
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
    const double unaligned_scale = by_size || out == size ? size / out : 1 / factors[axis];
    maps.push_back({.kind = kind,
                    .size = input[axis + 2],
                    .out = static_cast<int64_t>(out),
                    .scale = !options.align_corners ? unaligned_scale
                             : out > 1              ? (size - 1) / (out - 1)
                                                    : 0,
                    .align_corners = options.align_corners});
  }
  return resample_last_axes(op, x, maps);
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

// Pooling and resizing of (N, C, ...). Max pooling slides a Window, and saves where each maximum was. Average pooling
// and resizing are linear and separable, so they are one Resampling for each spatial axis.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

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

Shape output_shape(Window window, int64_t dims) {
  Shape shape{window.batch, window.channels};
  for (int64_t axis = 0; axis < dims; ++axis) shape.push_back(window_axis(window, dims, axis).out);
  return shape;
}

// The back ends max-pool channels-last arrays. A row-major array is one of those too, with N * C images of one channel.
// It is pooled as it lies if a line of outputs or of taps fills vectors better than a pixel's channels would.
bool pools_in_planes(const Array& x, const Window& window) {
  const WindowAxis& width = window.axes[2];
  const bool long_lines = width.out >= 16 + 8 * width.map.before;
  const bool long_windows = width.dilation == 1 && width.kernel >= 32 && window.taps() >= 256 && width.stride >= 16;
  return x.layout() == row_major(x.rank()) && (window.channels < 8 || long_lines || long_windows);
}

// A max pooling as the back end sees it, and the layout that all of its arrays have.
struct MaxPooling {
  MaxPooling(const Array& x, const Window& logical)
      : window(logical), input_shape(x.shape), layout(channels_last(x.rank())) {
    if (!pools_in_planes(x, logical)) return;
    window.batch *= std::exchange(window.channels, 1);
    layout = row_major(x.rank());
  }

  Window window;
  Shape input_shape;
  Shape layout;
};

// Once the positions of the maxima are fixed, max pooling is a linear gather, and its backward pass is the adjoint. So
// each of these two is the other's derivative.
Tensor max_pool_backward(const Tensor& grad, const Tensor& argmax, const MaxPooling& pooling);

Tensor max_pool_gather(const Tensor& x, const Tensor& argmax, const MaxPooling& pooling) {
  const Array result = array_of(x).empty_like(argmax.shape(), pooling.layout);
  if (result.numel() > 0)
    backend(result).max_pool_gather(result, dense(array_of(x), pooling.layout), array_of(argmax), pooling.window);
  return record_builtin("max_pool_backward", wrap(result), {.inputs = {x}, .saved = {argmax}},
                        [pooling](const Tensor& upstream, const Context& context) {
                          return Gradients{max_pool_backward(upstream, context.saved(0), pooling)};
                        });
}

Tensor max_pool_backward(const Tensor& grad, const Tensor& argmax, const MaxPooling& pooling) {
  const Array result = array_of(grad).empty_like(pooling.input_shape, pooling.layout);
  if (result.numel() > 0)
    backend(result).max_pool_backward(result, dense(array_of(grad), pooling.layout), array_of(argmax), pooling.window);
  return record_builtin("max_pool_backward", wrap(result), {.inputs = {grad}, .saved = {argmax}},
                        [pooling](const Tensor& upstream, const Context& context) {
                          return Gradients{max_pool_gather(upstream, context.saved(0), pooling)};
                        });
}

// The array's own layout, if that has the last `dims` axes side by side and in order; else row-major.
Shape resampling_layout(const Array& x, int64_t dims) {
  const Shape layout = x.layout();
  const Shape axes = row_major(x.rank());
  return std::search(layout.begin(), layout.end(), axes.end() - dims, axes.end()) != layout.end() ? layout : axes;
}

// Applies one map to each of the last axes. `name` must be a string literal.
Tensor resample(std::string_view name, const Tensor& x, const std::vector<Resampling>& maps, bool adjoint = false) {
  if (std::ranges::all_of(maps, &Resampling::is_identity)) return x.clone();
  const Array& input = array_of(x);
  const ProfileScope scope(name, input.shape);
  const int64_t dims = std::ssize(maps);
  const Shape layout = resampling_layout(input, dims);
  Shape shape = input.shape;
  for (int64_t axis = 0; axis < dims; ++axis) shape[x.dim() - dims + axis] = adjoint ? maps[axis].size : maps[axis].out;
  const Array result = input.empty_like(shape, layout);
  if (result.numel() > 0) backend(result).resample(result, dense(input, layout), layout, maps, adjoint);
  return record_builtin(name, wrap(result), {.inputs = {x}}, [name, maps, adjoint](const Tensor& grad, const Context&) {
    return Gradients{resample(name, grad, maps, !adjoint)};
  });
}

// For nearest resizing, PyTorch has two kernels that can choose different neighbours. This gives the scale of the one
// that it runs on a row-major input. Small images get a kernel that ignores the scale factor on an axis whose size
// stays or doubles, and works in single precision. The other kernel works in the precision of the dtype.
void follow_pytorch_nearest(std::vector<Resampling>& maps, DType dtype) {
  const bool small_image = maps.size() == 2 && maps[0].out + maps[1].out <= 128;
  for (Resampling& map : maps) {
    if (small_image && (map.out == map.size || map.out == 2 * map.size)) map.scale = map.out == map.size ? 1 : 0.5;
    if ((small_image || dtype == DType::Float32) && std::max(map.size, map.out) <= most_exact_float)
      map.scale = static_cast<float>(map.scale);
  }
}

Resampling::Kind resampling_kind(InterpolateMode mode) {
  switch (mode) {
    case InterpolateMode::Nearest:
      return Resampling::Kind::Nearest;
    case InterpolateMode::Linear:
    case InterpolateMode::Bilinear:
    case InterpolateMode::Trilinear:
      return Resampling::Kind::Linear;
    case InterpolateMode::Bicubic:
      return Resampling::Kind::Cubic;
  }
  unhandled("InterpolateMode", mode);
}

// The inputs of each of `out` adaptive windows, with its last one repeated up to `longest`. They are computed on the
// device, which a captured step needs.
Tensor adaptive_windows(int64_t size, int64_t out, int64_t longest, Device device) {
  const TensorOptions exact{.dtype = DType::Float64, .device = device};
  const Tensor starts = arange(0, size * out, size, exact).unsqueeze(1);
  return floor(minimum(starts / out + arange(longest, exact), (starts + (size - 1)) / out)).to(DType::Int64).flatten();
}

}  // namespace

Tensor detail::max_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  if (is_tracing())
    return traced("max_pool", {x},
                  {{"dims", dims},
                   {"kernel_size", kernel_size},
                   {"stride", options.stride},
                   {"padding", options.padding},
                   {"dilation", options.dilation},
                   {"ceil_mode", options.ceil_mode}});
  const std::string op = op_name("max_pool", dims);
  const Window window = pooling_window(op, dims, x, kernel_size, options);
  // `argmax` holds the taps' numbers as floats.
  require(Shape{window.axes[0].kernel, window.axes[1].kernel, window.axes[2].kernel}.numel() <= most_exact_float, op,
          ": a window may cover at most ", most_exact_float, " elements; use max()");
  const ProfileScope scope(op, array_of(x).shape);
  return with_batch(dims, x, [&](const Tensor& batch) {
    const Array& input = array_of(batch);
    const MaxPooling pooling(input, window);
    const Array result = input.empty_like(output_shape(window, dims), pooling.layout);
    const bool recorded = is_grad_enabled() && batch.requires_grad();
    const Array argmax = recorded ? input.empty_like(result.shape, pooling.layout) : Array();
    if (result.numel() > 0) backend(result).max_pool(result, argmax, dense(input, pooling.layout), pooling.window);
    return record_builtin(op, wrap(result), {.inputs = {batch}, .saved = {recorded ? wrap(argmax) : Tensor()}},
                          [pooling](const Tensor& grad, const Context& context) {
                            return Gradients{max_pool_backward(grad, context.saved(0), pooling)};
                          });
  });
}

Tensor detail::avg_pool(int64_t dims, const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  if (is_tracing())
    return traced("avg_pool", {x},
                  {{"dims", dims},
                   {"kernel_size", kernel_size},
                   {"stride", options.stride},
                   {"padding", options.padding},
                   {"ceil_mode", options.ceil_mode},
                   {"count_include_pad", options.count_include_pad}});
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
  return resample("avg_pool", x, maps);
}

Tensor detail::adaptive_avg_pool(int64_t dims, const Tensor& x, const Ints& output_size) {
  if (is_tracing()) return traced("adaptive_avg_pool", {x}, {{"dims", dims}, {"output_size", output_size}});
  const std::string op = op_name("adaptive_avg_pool", dims);
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape sizes = expand_sizes(op, "output_size", output_size, dims, 1);
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    require(sizes[axis] <= max_extent / input[axis + 2], op, ": output_size ", sizes, " is too large");
    maps.push_back({.kind = Resampling::Kind::Adaptive, .size = input[axis + 2], .out = sizes[axis]});
  }
  if (std::ranges::all_of(sizes, [](int64_t size) { return size == 1; })) {
    std::vector<int64_t> axes(dims);
    std::iota(axes.begin(), axes.end(), -dims);
    return x.mean(axes, /*keepdim=*/true);
  }
  return resample("adaptive_avg_pool", x, maps);
}

// It pools one axis at a time, from the last, which finds the same one of equal maxima. Windows that are unevenly
// spaced are first copied side by side.
Tensor detail::adaptive_max_pool(int64_t dims, const Tensor& x, const Ints& output_size) {
  if (is_tracing()) return traced("adaptive_max_pool", {x}, {{"dims", dims}, {"output_size", output_size}});
  const std::string op = op_name("adaptive_max_pool", dims);
  require_real(op, x);
  const Shape input = batched_shape(op, dims, x.shape());
  const Shape sizes = expand_sizes(op, "output_size", output_size, dims, 1);
  Tensor result = x;
  for (int64_t axis = dims - 1; axis >= 0; --axis) {
    const int64_t size = input[axis + 2];
    const int64_t out = sizes[axis];
    require(out <= (int64_t{1} << 50) / size, op, ": output_size ", sizes, " is too large");
    const bool is_even = size >= out && size % out <= 1;
    std::vector<int64_t> kernel(dims, 1), stride(dims, 1);
    kernel[axis] = ceil_div(size + out - std::gcd(size, out), out);
    stride[axis] = is_even ? size / out : kernel[axis];
    if (!is_even) result = result.index_select(axis - dims, adaptive_windows(size, out, kernel[axis], x.device()));
    result = max_pool(dims, result, kernel, {.stride = stride});
  }
  return result;
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  if (is_tracing())
    return traced("interpolate", {x},
                  {{"size", options.size},
                   {"scale_factor", options.scale_factor},
                   {"mode", options.mode},
                   {"align_corners", options.align_corners}});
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
  require(((options.mode != InterpolateMode::Bilinear && options.mode != InterpolateMode::Bicubic) || dims == 2) &&
              (options.mode != InterpolateMode::Trilinear || dims == 3),
          op, ": bilinear and bicubic modes need 4 axes and trilinear mode 5, got shape ", input);

  const Shape sizes = by_size ? expand_sizes(op, "size", options.size, dims, 1) : Shape();
  const std::vector<double> factors =
      by_size ? std::vector<double>() : expand_option(op, "scale_factor", options.scale_factor, dims);
  std::vector<Resampling> maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const auto size = static_cast<double>(input[axis + 2]);
    const double out = by_size ? static_cast<double>(sizes[axis]) : std::floor(size * factors[axis]);
    require(out >= 1 && out <= static_cast<double>(max_extent), op, ": the scale_factor makes ", out, " of the size ",
            input[axis + 2], " in shape ", input);
    const double unaligned_scale = by_size ? size / out : 1 / factors[axis];
    maps.push_back({.kind = kind,
                    .size = input[axis + 2],
                    .out = static_cast<int64_t>(out),
                    .scale = !options.align_corners ? unaligned_scale
                             : out > 1              ? (size - 1) / (out - 1)
                                                    : 0,
                    .align_corners = options.align_corners});
  }
  if (kind == Resampling::Kind::Nearest) follow_pytorch_nearest(maps, x.dtype());
  return resample(op, x, maps);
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
Tensor adaptive_max_pool1d(const TensorArg& x, const Ints& output_size) { return adaptive_max_pool(1, x, output_size); }
Tensor adaptive_max_pool2d(const TensorArg& x, const Ints& output_size) { return adaptive_max_pool(2, x, output_size); }
Tensor adaptive_max_pool3d(const TensorArg& x, const Ints& output_size) { return adaptive_max_pool(3, x, output_size); }

}  // namespace hem

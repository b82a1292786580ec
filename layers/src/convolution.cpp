#include <algorithm>
#include <hem/nn/convolution.hpp>

#include "autograd/src/ops/fused.hpp"
#include "framework/src/check.hpp"

namespace hem::nn {

using detail::text;

namespace {

std::string layer_name(const char* stem, int64_t dims) { return text(stem, dims, "d"); }

Shape weight_shape(const std::string& name, int64_t dims, int64_t first, int64_t second, const Ints& kernel_size,
                   int64_t groups) {
  detail::require(first > 0 && second > 0 && groups > 0 && first % groups == 0 && second % groups == 0, name,
                  ": the channel counts must be positive multiples of groups, got ", first, " and ", second,
                  " with groups = ", groups);
  Shape shape = detail::expand_sizes(name, "kernel_size", kernel_size, dims, 1);
  shape.insert(0, second / groups);
  shape.insert(0, first);
  return shape;
}

std::vector<int64_t> kernel_of(const Shape& weight_shape) { return {weight_shape.begin() + 2, weight_shape.end()}; }

std::string mode_text(const std::vector<PadMode>& modes) {
  const auto name = [](PadMode mode) { return mode == PadMode::Constant ? "zeros" : text(mode); };
  if (std::ranges::count(modes, modes.front()) == std::ssize(modes)) return name(modes.front());
  std::string result;
  for (const PadMode mode : modes) result += (result.empty() ? "(" : ", ") + name(mode);
  return result + ")";
}

// Checks the options, and lists them as PyTorch does.
std::string describe(const std::string& name, int64_t dims, int64_t in_channels, int64_t out_channels,
                     const Ints& kernel_size, const ConvOptions& options, const Ints& output_padding) {
  const auto sizes = [&](const char* option, const Ints& values, int64_t least) {
    return detail::expand_sizes(name, option, values, dims, least);
  };
  // The default of each of these options is its least value.
  const auto unless_default = [&](const char* option, const Ints& values, int64_t least) {
    const Shape given = sizes(option, values, least);
    return given == Shape::filled(dims, least) ? "" : text(", ", option, "=", given);
  };
  const std::string mode = mode_text(detail::expand_option(name, "padding_mode", options.padding_mode, dims));
  return text(in_channels, ", ", out_channels, ", kernel_size=", sizes("kernel_size", kernel_size, 1),
              ", stride=", sizes("stride", options.stride, 1),
              options.padding.is_same() ? ", padding=same" : unless_default("padding", options.padding, 0),
              unless_default("dilation", options.dilation, 1), unless_default("output_padding", output_padding, 0),
              options.groups == 1 ? "" : text(", groups=", options.groups), options.bias ? "" : ", bias=False",
              mode == "zeros" ? "" : ", padding_mode=" + mode);
}

}  // namespace

Conv::Conv(int64_t dims, int64_t in_channels, int64_t out_channels, const Ints& kernel_size, const ConvOptions& options)
    : WeightedLayer(
          weight_shape(layer_name("Conv", dims), dims, out_channels, in_channels, kernel_size, options.groups),
          out_channels, options.bias),
      dims_(dims),
      options_{.stride = options.stride,
               .padding = options.padding,
               .dilation = options.dilation,
               .groups = options.groups,
               .padding_mode = options.padding_mode},
      description_(describe(layer_name("Conv", dims), dims, in_channels, out_channels, kernel_size, options, 0)) {}

std::vector<int64_t> Conv::kernel_size() const { return kernel_of(stored_weight_shape()); }

ConvOptions Conv::options() const {
  return {.stride = options_.stride,
          .padding = options_.padding,
          .dilation = options_.dilation,
          .groups = options_.groups,
          .bias = bias().defined(),
          .padding_mode = options_.padding_mode};
}

Tensor Conv::convolve(const Tensor& x, const detail::PadMap* input_padding, const detail::Activation* activation,
                      detail::ChannelMoments* moments) {
  return detail::convolution(dims_, x, effective_weight(), bias(), options_, input_padding, activation, moments);
}

ConvTranspose::ConvTranspose(int64_t dims, int64_t in_channels, int64_t out_channels, const Ints& kernel_size,
                             const ConvTransposeOptions& options)
    : WeightedLayer(
          weight_shape(layer_name("ConvTranspose", dims), dims, in_channels, out_channels, kernel_size, options.groups),
          out_channels, options.bias),
      dims_(dims),
      options_{.stride = options.stride,
               .padding = options.padding,
               .output_padding = options.output_padding,
               .groups = options.groups,
               .dilation = options.dilation,
               .padding_mode = options.padding_mode},
      description_(describe(layer_name("ConvTranspose", dims), dims, in_channels, out_channels, kernel_size,
                            {.stride = options.stride,
                             .padding = options.padding,
                             .dilation = options.dilation,
                             .groups = options.groups,
                             .bias = options.bias,
                             .padding_mode = options.padding_mode},
                            options.output_padding)) {}

std::vector<int64_t> ConvTranspose::kernel_size() const { return kernel_of(stored_weight_shape()); }

ConvTransposeOptions ConvTranspose::options() const {
  return {.stride = options_.stride,
          .padding = options_.padding,
          .output_padding = options_.output_padding,
          .groups = options_.groups,
          .bias = bias().defined(),
          .dilation = options_.dilation,
          .padding_mode = options_.padding_mode};
}

Tensor ConvTranspose::forward(const Tensor& x) { return convolve(x, /*activation=*/nullptr); }

Tensor ConvTranspose::convolve(const Tensor& x, const detail::Activation* activation) {
  return detail::transposed_convolution(dims_, x, effective_weight(), bias(), options_, activation);
}

}  // namespace hem::nn

#include <hem/nn/pooling.hpp>
#include <hem/ops/shaping.hpp>

#include "autograd/src/ops/fused.hpp"
#include "layers/src/repr.hpp"

namespace hem::nn {

using detail::repr;
using detail::text;

namespace {

// Checks the sizes, and lists them as PyTorch does.
std::string describe_window(const std::string& name, int64_t dims, const Ints& kernel_size, const Ints& stride,
                            const Ints& padding, bool as_tuples) {
  const auto checked = [&](const char* option, const Ints& values, int64_t least) {
    const Shape sizes = detail::expand_sizes(name, option, values, dims, least);
    return text(option, "=", as_tuples ? text(sizes) : repr(values));
  };
  const std::string kernel = checked("kernel_size", kernel_size, 1);
  return text(kernel, ", ", checked("stride", stride.values().empty() ? kernel_size : stride, 1), ", ",
              checked("padding", padding, 0));
}

const char* name_of(InterpolateMode mode) {
  switch (mode) {
    case InterpolateMode::Nearest:
      return "nearest";
    case InterpolateMode::Linear:
      return "linear";
    case InterpolateMode::Bilinear:
      return "bilinear";
    case InterpolateMode::Trilinear:
      return "trilinear";
    case InterpolateMode::Bicubic:
      return "bicubic";
  }
  detail::unhandled("InterpolateMode", mode);
}

std::string describe_resizing(const InterpolateOptions& options) {
  const std::vector<double>& factors = options.scale_factor.values();
  detail::require(factors.empty() != options.size.values().empty(), "Upsample: needs either a size or a scale_factor");
  std::string listed;
  for (const double factor : factors) listed += text(listed.empty() ? "" : ", ", Scalar(factor));
  if (options.scale_factor.is_list()) listed = text("(", listed, factors.size() == 1 ? ",)" : ")");
  return text(factors.empty() ? "size=" + repr(options.size) : "scale_factor=" + listed, ", mode='",
              name_of(options.mode), "'");
}

}  // namespace

MaxPool::MaxPool(int64_t dims, const Ints& kernel_size, const MaxPoolOptions& options)
    : FunctionLayer([=](const Tensor& x) { return detail::max_pool(dims, x, kernel_size, options); },
                    text(describe_window(text("MaxPool", dims, "d"), dims, kernel_size, options.stride, options.padding,
                                         /*as_tuples=*/false),
                         ", dilation=", repr(options.dilation), ", ceil_mode=", Scalar(options.ceil_mode))),
      kernel_size_(kernel_size),
      options_(options) {
  detail::expand_sizes(text("MaxPool", dims, "d"), "dilation", options.dilation, dims, 1);
}

AvgPool::AvgPool(int64_t dims, const Ints& kernel_size, const AvgPoolOptions& options)
    : FunctionLayer(
          [=](const Tensor& x) { return detail::avg_pool(dims, x, kernel_size, options); },
          describe_window(text("AvgPool", dims, "d"), dims, kernel_size, options.stride, options.padding, dims == 1)),
      kernel_size_(kernel_size),
      options_(options) {}

AdaptiveAvgPool::AdaptiveAvgPool(int64_t dims, const Ints& output_size)
    : FunctionLayer([=](const Tensor& x) { return detail::adaptive_avg_pool(dims, x, output_size); },
                    "output_size=" + repr(output_size)),
      output_size_(output_size) {
  detail::expand_sizes(text("AdaptiveAvgPool", dims, "d"), "output_size", output_size, dims, 1);
}

AdaptiveMaxPool::AdaptiveMaxPool(int64_t dims, const Ints& output_size)
    : FunctionLayer([=](const Tensor& x) { return detail::adaptive_max_pool(dims, x, output_size); },
                    "output_size=" + repr(output_size)),
      output_size_(output_size) {
  detail::expand_sizes(text("AdaptiveMaxPool", dims, "d"), "output_size", output_size, dims, 1);
}

Upsample::Upsample(const InterpolateOptions& options)
    : FunctionLayer([=](const Tensor& x) { return interpolate(x, options); }, describe_resizing(options)),
      options_(options) {}

PixelShuffle::PixelShuffle(int64_t upscale_factor)
    : FunctionLayer([=](const Tensor& x) { return pixel_shuffle(x, upscale_factor); },
                    text("upscale_factor=", upscale_factor)),
      factor_(upscale_factor) {
  detail::require(factor_ > 0, "PixelShuffle: the factor must be positive, got ", factor_);
}

PixelUnshuffle::PixelUnshuffle(int64_t downscale_factor)
    : FunctionLayer([=](const Tensor& x) { return pixel_unshuffle(x, downscale_factor); },
                    text("downscale_factor=", downscale_factor)),
      factor_(downscale_factor) {
  detail::require(factor_ > 0, "PixelUnshuffle: the factor must be positive, got ", factor_);
}

}  // namespace hem::nn

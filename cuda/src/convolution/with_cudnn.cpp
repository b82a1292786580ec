// cuDNN pads with zeros alone, and both sides alike. Any other padding is a copy that lasts for the one pass.

#include <optional>

#include "cuda/src/convolution/algorithms.hpp"

namespace hem::detail::cuda {
namespace {

int64_t outputs_along(const WindowAxis& axis, int64_t padded) {
  return padded < axis.span(1) ? 0 : (padded - axis.span(1)) / axis.stride + 1;
}

bool pads_like_cudnn(const WindowAxis& axis) {
  const AxisMap& map = axis.map;
  return map.mode == PadMode::Constant && map.before >= 0 && map.before + map.size <= map.padded &&
         outputs_along(axis, map.size + 2 * map.before) == axis.out;
}

// Empty where cuDNN would come to another output size, or could not count the elements in 32 bits.
std::optional<CudnnConvolution> described(const ConvolutionCall& call, bool copies) {
  const Convolution& conv = call.conv;
  const int64_t dims = std::max<int64_t>(call.input.rank() - 2, 2);
  CudnnConvolution plain{call.pass,
                         call.dtype(),
                         hem::cuda::settings().tf32_convolution,
                         conv.groups,
                         {conv.window.batch, conv.window.channels},
                         {conv.out_channels, conv.group_inputs()},
                         {conv.window.batch, conv.out_channels}};
  for (const WindowAxis& axis : std::span(conv.window.axes).last(dims)) {
    if (copies && outputs_along(axis, axis.map.padded) != axis.out) return std::nullopt;
    if (std::max({axis.map.padded, axis.stride, axis.dilation}) > INT32_MAX) return std::nullopt;
    plain.input.push_back(copies ? axis.map.padded : axis.map.size);
    plain.weight.push_back(axis.kernel);
    plain.output.push_back(axis.out);
    plain.padding.push_back(copies ? 0 : axis.map.before);
    plain.stride.push_back(axis.stride);
    plain.dilation.push_back(axis.dilation);
  }
  if (std::max({plain.input.numel(), plain.weight.numel(), plain.output.numel()}) > INT32_MAX) return std::nullopt;
  return plain;
}

PadMap padding_of(const ConvolutionCall& call) {
  const int64_t dims = call.input.rank() - 2;
  PadMap map("convolution", {}, call.input.shape, call.dtype());
  std::ranges::transform(std::span(call.conv.window.axes).last(dims), map.axes.begin() + 2, &WindowAxis::map);
  map.fill = call.conv.fill;
  return map;
}

}  // namespace

bool convolve_with_cudnn(CudaBackend& cuda, const ConvolutionCall& call) {
  const bool copies = call.conv.fill != 0 || !std::ranges::all_of(call.conv.window.axes, pads_like_cudnn);
  const std::optional<CudnnConvolution> plain = described(call, copies);
  const CudnnCall run = plain ? plan_cudnn(cuda.gpu(), *plain) : nullptr;
  // Its tensor-core kernels load 16 bytes at a time.
  const auto is_aligned = [](const Array& array) { return is_vec_aligned(array.data()); };
  if (!run || !is_aligned(call.input) || !is_aligned(call.weight) || !is_aligned(call.output)) return false;

  const Shape layout = channels_last(call.input.rank());
  const std::optional<PadMap> map = copies ? std::optional(padding_of(call)) : std::nullopt;
  const Array padded = map ? call.input.empty_like(map->output_shape(), layout) : call.input;
  if (map && call.pass != Pass::InputGrad) cuda.pad(padded, call.input, layout, *map);
  bool ran = false;
  call.with_weights(layout,
                    [&](const Array& weights) { ran = run(padded.data(), weights.data(), call.output.data()); });
  if (ran && map && call.pass == Pass::InputGrad) cuda.fold(call.input, padded, layout, *map);
  return ran;
}

}  // namespace hem::detail::cuda

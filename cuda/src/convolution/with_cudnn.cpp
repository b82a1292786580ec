// Hands a convolution to cuDNN, which gets the three channels-last arrays as they are. A 1d convolution is
// passed as a 2d one of height 1. cuDNN only pads with zeros, and by the same amount on both sides. For any other
// padding it is given a padded copy of the input, which lives for this pass only; the input gradient is then computed
// at the padded size and folded back.

#include <algorithm>
#include <optional>

#include "cuda/src/convolution/algorithms.hpp"

namespace hem::detail::cuda {
namespace {

int64_t output_size(const WindowAxis& axis, int64_t padded) {
  return padded < axis.span(1) ? 0 : (padded - axis.span(1)) / axis.stride + 1;
}

bool pads_like_cudnn(const WindowAxis& axis) {
  const AxisMap& map = axis.map;
  return map.mode == PadMode::Constant && map.before >= 0 && map.before + map.size <= map.padded &&
         output_size(axis, map.size + 2 * map.before) == axis.out;
}

// The call in cuDNN's terms. It is empty if cuDNN would arrive at a different output size, or if a size or a count of
// elements does not fit in 32 bits.
std::optional<CudnnConvolution> describe_for_cudnn(const ConvolutionCall& call, bool pads_a_copy) {
  const Convolution& conv = call.conv;
  const int64_t dims = std::max<int64_t>(call.input.rank() - 2, 2);
  CudnnConvolution description{.pass = call.pass,
                               .tf32 = hem::cuda::settings().tf32_convolution,
                               .groups = conv.groups,
                               .input = {conv.window.batch, conv.window.channels},
                               .weight = {conv.out_channels, conv.group_inputs()},
                               .output = {conv.window.batch, conv.out_channels}};
  for (const WindowAxis& axis : std::span(conv.window.axes).last(dims)) {
    if (pads_a_copy && output_size(axis, axis.map.padded) != axis.out) return std::nullopt;
    if (std::max({axis.map.padded, axis.stride, axis.dilation}) > INT32_MAX) return std::nullopt;
    description.input.push_back(pads_a_copy ? axis.map.padded : axis.map.size);
    description.weight.push_back(axis.kernel);
    description.output.push_back(axis.out);
    description.padding.push_back(pads_a_copy ? 0 : axis.map.before);
    description.stride.push_back(axis.stride);
    description.dilation.push_back(axis.dilation);
  }
  if (std::max({description.input.numel(), description.weight.numel(), description.output.numel()}) > INT32_MAX)
    return std::nullopt;
  return description;
}

PadMap padding_of(const ConvolutionCall& call) {
  const int64_t dims = call.input.rank() - 2;
  PadMap map("convolution", {}, call.input.shape, call.dtype());
  std::ranges::transform(std::span(call.conv.window.axes).last(dims), map.axes.begin() + 2, &WindowAxis::map);
  map.fill = call.conv.fill;
  return map;
}

bool run_on_padded_copy(CudaBackend& cuda, const ConvolutionCall& call, const std::function<bool(const Array&)>& run) {
  const Shape layout = channels_last(call.input.rank());
  const PadMap map = padding_of(call);
  const Array padded = call.input.empty_like(map.output_shape(), layout);
  switch (call.pass) {
    case Pass::Forward:
    case Pass::WeightGrad:
      cuda.pad(padded, call.input, layout, map);
      return run(padded);
    case Pass::InputGrad:
      if (!run(padded)) return false;
      cuda.fold(call.input, padded, layout, map);
      return true;
  }
  unhandled("Pass", call.pass);
}

}  // namespace

bool convolve_with_cudnn(CudaBackend& cuda, const ConvolutionCall& call) {
  // cuDNN's tensor-core kernels load 16 bytes at a time.
  const auto is_aligned = [](const Array& array) { return is_vec_aligned(array.data()); };
  if (!is_aligned(call.input) || !is_aligned(call.weight) || !is_aligned(call.output)) return false;
  const bool pads_a_copy = call.conv.fill != 0 || !std::ranges::all_of(call.conv.window.axes, pads_like_cudnn);
  const std::optional<CudnnConvolution> description = describe_for_cudnn(call, pads_a_copy);
  const std::optional<CudnnPlan> plan = description ? plan_cudnn(cuda.gpu(), *description) : std::nullopt;
  if (!plan || plan->workspace_bytes > max_workspace_bytes) return false;

  const auto run = [&](const Array& input) {
    const Storage workspace(plan->workspace_bytes, input.device());
    return plan->run(input.data<float>(), call.weight.data<float>(), call.output.data<float>(), workspace.data);
  };
  const bool ran = pads_a_copy ? run_on_padded_copy(cuda, call, run) : run(call.input);
  if (ran) apply_epilogue(cuda.gpu(), call);
  return ran;
}

}  // namespace hem::detail::cuda

// The CPU's three passes of a convolution: choose, pack and run.

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/convolution/algorithms.hpp"
#include "framework/src/check.hpp"
#include "framework/src/profiling.hpp"

namespace hem::detail::cpu {
namespace {

template <class T>
void dispatch(const Plan& plan, const Array& out, const Array& in, const PackedWeights& weights,
              const Epilogue& epilogue) {
  const Run<T> run{plan, out.data<T>(), in.data<T>(), weights, {epilogue, out}};
  const bool forward = plan.pass == Pass::Forward;
  switch (plan.method.algorithm) {
    case Algorithm::Indirect:
      return run_indirect(run);
    case Algorithm::Pointwise:
      return pointwise_forward(run);
    case Algorithm::Staged:
      return staged_forward(run);
    case Algorithm::Depthwise:
      return forward ? depthwise_forward(run) : depthwise_input_grad(run);
    case Algorithm::Widened:
      return run_widened(run, out, in);
    case Algorithm::Winograd:
      if constexpr (std::is_same_v<T, float>) return forward ? winograd_forward(run) : winograd_input_grad(run);
  }
  unhandled("Algorithm", plan.method.algorithm);
}

template <class T>
void dispatch_weight_grad(const Plan& plan, const Array& out, const Array& grad, const Array& in) {
  WeightGradRun<T> run{plan, out.data<T>(), grad.data<T>(), in.data<T>()};
  if (plan.method.swapped) std::swap(run.grad, run.in);
  switch (plan.method.algorithm) {
    case Algorithm::Indirect:
    case Algorithm::Pointwise:
      break;
    case Algorithm::Staged:
      return staged_weight_grad(run);
    case Algorithm::Depthwise:
      return depthwise_weight_grad(run);
    case Algorithm::Widened:
      return widened_weight_grad<T>(plan, out, grad, in);
    case Algorithm::Winograd:
      if constexpr (std::is_same_v<T, float>) return winograd_weight_grad(run);
  }
  unhandled("Algorithm of a weight gradient", plan.method.algorithm);
}

void report(const Plan& plan) {
  if (!Profiling::is_active()) return;
  const Convolution& conv = plan.conv;
  const auto outputs = static_cast<double>(conv.window.batch * conv.window.output_pixels() * conv.out_channels);
  Profiling::report(name_of(plan.method), outputs * static_cast<double>(conv.fan_in() * (plan.method.paired ? 2 : 1)),
                    plan.dtype);
}

void pack_and_run(const Plan& plan, const Array& out, const Array& in, const Array& weight, const Epilogue& epilogue) {
  run(plan, out, in, plan.packs_ahead ? pack(plan, weight) : PackedWeights{in_pairs(plan, weight)}, epilogue);
}

}  // namespace

void run(const Plan& plan, const Array& out, const Array& in, const PackedWeights& weights, const Epilogue& epilogue) {
  report(plan);
  if (plan.method.paired)
    return dispatch<float>(plan, out, paired(in, {in.numel() / plan.unpaired, plan.unpaired, 1}), weights, epilogue);
  with_real_type(plan.dtype, [&]<class T>(T) { dispatch<T>(plan, out, in, weights, epilogue); });
}

void run_weight_grad(const Plan& plan, const Array& out, const Array& grad, const Array& in) {
  report(plan);
  const auto images_in_pairs = [&](const Array& batch) {
    return paired(batch, {1, plan.unpaired, batch.numel() / plan.unpaired});
  };
  if (plan.method.paired) return dispatch_weight_grad<float>(plan, out, images_in_pairs(grad), images_in_pairs(in));
  with_real_type(plan.dtype, [&]<class T>(T) { dispatch_weight_grad<T>(plan, out, grad, in); });
}

void CpuBackend::convolve(const Array& out, const Array& in, const Array& weight, const Convolution& conv,
                          const Epilogue& epilogue) {
  pack_and_run(choose(conv, out.dtype, Pass::Forward), out, in, weight, epilogue);
}

void CpuBackend::convolve_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv,
                                     const Epilogue& epilogue) {
  pack_and_run(choose(conv, out.dtype, Pass::InputGrad), out, grad, weight, epilogue);
}

PreparedConvolution CpuBackend::prepare_convolution(FixedWeight& weight, const Convolution& conv, bool transposed) {
  const Plan plan = choose(conv, weight.plain.dtype, transposed ? Pass::InputGrad : Pass::Forward, Packing::Once);
  const Shape key = packing_key(plan);
  auto found = std::ranges::find(weight.packings, key, &std::pair<Shape, Array>::first);
  if (found == weight.packings.end()) found = weight.packings.emplace(found, key, pack(plan, weight.plain).slabs);
  return [plan, packed = PackedWeights{weight.plain, found->second}](
             const Array& out, const Array& in, const Epilogue& epilogue) { run(plan, out, in, packed, epilogue); };
}

void CpuBackend::convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  run_weight_grad(choose(conv, out.dtype, Pass::WeightGrad), out, grad, in);
}

}  // namespace hem::detail::cpu

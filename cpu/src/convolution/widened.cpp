// Depthwise convolution for groups of one input channel that would leave its vectors mostly empty. The operands are
// copied into those of an ordinary depthwise convolution with more channels: an input channel is repeated for each
// output of its group, and the channels of several images are set side by side. The gradients sum over what was
// repeated.

#include "cpu/src/convolution/algorithms.hpp"

namespace hem::detail::cpu {
namespace {

class Widening {
 public:
  explicit Widening(const Plan& plan)
      : conv_(plan.conv), images_(plan.block_images), multiplier_(plan.conv.group_outputs()) {}

  // Activations with that many channels in each group, as (wide images, pixels, images, groups, channels).
  Array view(const Array& activations, int64_t channels) const {
    const int64_t pixels = activations.numel() / (conv_.window.batch * conv_.groups * channels);
    const Shape shape{conv_.window.batch / images_, images_, pixels, conv_.groups, channels};
    Array images = Array::from_storage(activations.storage, shape, activations.dtype);
    images.offset = activations.offset;
    return images.permute({0, 2, 1, 3, 4});
  }
  Shape wide_shape(int64_t pixels) const {
    return {conv_.window.batch / images_, pixels, images_, conv_.groups, multiplier_};
  }
  Array wide_input(const Array& in) const {
    return contiguous(view(in, 1).expand(wide_shape(conv_.window.input_pixels())));
  }
  Array wide_output(const Array& out) const { return contiguous(view(out, multiplier_)); }

 private:
  const Convolution& conv_;
  int64_t images_;
  int64_t multiplier_;
};

Plan wide_plan(const Plan& plan) {
  Convolution wide = plan.conv;
  wide.window.batch /= plan.block_images;
  wide.window.channels = wide.groups = wide.out_channels *= plan.block_images;
  return plan_for(wide, plan.dtype, plan.pass, {Algorithm::Depthwise});
}

// Writes the sum of `wide` over one axis, which has size 1 in `target`.
void sum_into(const Array& target, const Array& wide) {
  if (target.shape == wide.shape) return assign(target, wide);
  const Array sums = target.is_contiguous() ? target : target.empty_like(target.shape);
  cpu_backend().reduce(ReduceOp::Sum, sums, wide);
  if (!target.is_contiguous()) assign(target, sums);
}

}  // namespace

PackedWeights pack_widened(const Plan& plan, const Array& weight) {
  const Shape shape{plan.block_images, plan.conv.out_channels, plan.conv.window.taps()};
  return pack(wide_plan(plan), contiguous(weight.reshaped({1, shape[1], shape[2]}).expand(shape)));
}

template <class T>
void run_widened(const Run<T>& run, const Array& out, const Array& in) {
  const Plan& plan = run.plan;
  const Plan wide = wide_plan(plan);
  const Widening widening(plan);
  const bool forward = plan.pass == Pass::Forward;
  const int64_t pixels = forward ? plan.conv.window.output_pixels() : plan.conv.window.input_pixels();
  const Array target = widening.view(out, plan.n_channels());
  const Array source = forward ? widening.wide_input(in) : widening.wide_output(in);
  if (forward && plan.block_images == 1)
    return depthwise_forward(Run<T>{wide, run.out, source.data<T>(), run.weights, run.epilogue});

  const Array result = out.empty_like(widening.wide_shape(pixels));
  const Run<T> wide_run{wide,
                        result.data<T>(),
                        source.data<T>(),
                        run.weights,
                        {Epilogue{}, result.reshaped({wide.conv.window.batch * pixels, wide.conv.out_channels})}};
  forward ? depthwise_forward(wide_run) : depthwise_input_grad(wide_run);
  sum_into(target, result);
  run.epilogue.apply_to_all(plan.conv.window.batch * pixels);
}

template <class T>
void widened_weight_grad(const Plan& plan, const Array& out, const Array& grad, const Array& in) {
  const Widening widening(plan);
  const Array of_images = out.empty_like({plan.block_images, out.numel()});
  const Array wide_grad = widening.wide_output(grad);
  const Array wide_in = widening.wide_input(in);
  depthwise_weight_grad(WeightGradRun<T>{wide_plan(plan), of_images.data<T>(), wide_grad.data<T>(), wide_in.data<T>()});
  sum_into(out.reshaped({1, out.numel()}), of_images);
}

template void run_widened(const Run<float>&, const Array&, const Array&);
template void run_widened(const Run<double>&, const Array&, const Array&);
template void widened_weight_grad<float>(const Plan&, const Array&, const Array&, const Array&);
template void widened_weight_grad<double>(const Plan&, const Array&, const Array&, const Array&);

}  // namespace hem::detail::cpu

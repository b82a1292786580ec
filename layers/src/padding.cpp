#include <algorithm>
#include <hem/nn/padding.hpp>
#include <hem/ops/shaping.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/tensor_impl.hpp"
#include "framework/src/check.hpp"

namespace hem::nn {

using detail::require;
using detail::text;

namespace {

std::string amounts_of(const Pad& layer) { return text(Shape(layer.padding().amounts())); }

// What the general map allows and the fifteen layers do not.
void require_pytorch_limits(const Padding& padding, const Shape& shape) {
  const int64_t dims = std::ssize(padding.axes());
  const PadMode mode = padding.axes().front().mode;
  if (mode == PadMode::Constant) return;
  require(shape.rank() == dims + 1 || shape.rank() == dims + 2, "pad: needs an input with ", dims + 2,
          " axes (N, C, ...), or ", dims + 1, " without the batch, got shape ", shape,
          "; hem::pad and nn::Pad take any rank");
  if (mode != PadMode::Circular) {
    require(std::find(shape.end() - dims - 1, shape.end(), 0) == shape.end(),
            "pad: only the batch may be empty, got shape ", shape);
  }
  for (const AxisPad& pad : padding.axes()) {
    const int64_t axis = shape.rank() + pad.axis;
    const detail::AxisMap map =
        detail::map_axis("pad", {.axis = axis, .before = pad.before, .after = pad.after, .mode = mode}, shape[axis]);
    const auto need = [&](bool holds, const char* rule) {
      require(holds, "pad: ", mode, " padding (", pad.before, ", ", pad.after, ") on axis ", axis, " of shape ", shape,
              " ", rule, "; hem::pad and nn::Pad have no such limit");
    };
    const int64_t widest = std::max(pad.before, pad.after);
    if (mode == PadMode::Reflect) need(widest < map.size, "must be less than the size");
    if (mode == PadMode::Circular) need(widest <= map.length, "wraps around more than once");
    if (mode != PadMode::Circular) need(map.padded > 0, "leaves no output");
  }
}

}  // namespace

Pad::Pad(std::vector<AxisPad> axes, Scalar value) : padding_(std::move(axes), value) {}

Pad::Pad(int64_t dims, const Ints& padding, PadMode mode, Scalar value)
    : padding_(Padding::from_amounts(
          detail::expand_option(text(mode, " padding in ", dims, "d"), "the amount", padding, 2 * dims), mode, value)),
      has_pytorch_limits_(true) {}

detail::PadMap Pad::checked_map(const Tensor& x) const {
  require_not_moved_from();
  if (has_pytorch_limits_) require_pytorch_limits(padding_, detail::array_of(x).shape);
  return {"pad", padding_, detail::array_of(x).shape, x.dtype()};
}

Tensor Pad::forward(const Tensor& x) {
  const detail::PadMap map = checked_map(x);
  return detail::is_tracing() ? pad_axes(x, padding_.axes(), padding_.fill()) : detail::pad(x, map);
}

std::string Pad::extra_repr() const {
  require_not_moved_from();
  if (has_pytorch_limits_) {
    const bool fills = padding_.axes().front().mode == PadMode::Constant;
    return fills ? text("padding=", amounts_of(*this), ", value=", padding_.fill()) : amounts_of(*this);
  }
  std::string result;
  for (const AxisPad& pad : padding_.axes())
    result += text("axis ", pad.axis, ": (", pad.before, ", ", pad.after, ") ", pad.mode, ", ");
  return text(result, "value=", padding_.fill());
}

ConstantPad1d::ConstantPad1d(const Ints& padding, Scalar value) : Pad(1, padding, PadMode::Constant, value) {}
ConstantPad2d::ConstantPad2d(const Ints& padding, Scalar value) : Pad(2, padding, PadMode::Constant, value) {}
ConstantPad3d::ConstantPad3d(const Ints& padding, Scalar value) : Pad(3, padding, PadMode::Constant, value) {}

ZeroPad1d::ZeroPad1d(const Ints& padding) : ConstantPad1d(padding, 0.0) {}
std::string ZeroPad1d::extra_repr() const { return amounts_of(*this); }
ZeroPad2d::ZeroPad2d(const Ints& padding) : ConstantPad2d(padding, 0.0) {}
std::string ZeroPad2d::extra_repr() const { return amounts_of(*this); }
ZeroPad3d::ZeroPad3d(const Ints& padding) : ConstantPad3d(padding, 0.0) {}
std::string ZeroPad3d::extra_repr() const { return amounts_of(*this); }

ReflectionPad1d::ReflectionPad1d(const Ints& padding) : Pad(1, padding, PadMode::Reflect) {}
ReflectionPad2d::ReflectionPad2d(const Ints& padding) : Pad(2, padding, PadMode::Reflect) {}
ReflectionPad3d::ReflectionPad3d(const Ints& padding) : Pad(3, padding, PadMode::Reflect) {}

ReplicationPad1d::ReplicationPad1d(const Ints& padding) : Pad(1, padding, PadMode::Replicate) {}
ReplicationPad2d::ReplicationPad2d(const Ints& padding) : Pad(2, padding, PadMode::Replicate) {}
ReplicationPad3d::ReplicationPad3d(const Ints& padding) : Pad(3, padding, PadMode::Replicate) {}

CircularPad1d::CircularPad1d(const Ints& padding) : Pad(1, padding, PadMode::Circular) {}
CircularPad2d::CircularPad2d(const Ints& padding) : Pad(2, padding, PadMode::Circular) {}
CircularPad3d::CircularPad3d(const Ints& padding) : Pad(3, padding, PadMode::Circular) {}

}  // namespace hem::nn

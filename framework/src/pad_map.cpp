#include "framework/src/pad_map.hpp"

#include <algorithm>

#include "framework/src/check.hpp"

namespace hem::detail {
namespace {

// Whether a negative amount crops the input before the other side is padded, or crops the padded result.
bool crops_before_padding(PadMode mode) {
  switch (mode) {
    case PadMode::Constant:
    case PadMode::Circular:
      return true;
    case PadMode::Reflect:
    case PadMode::Replicate:
    case PadMode::Symmetric:
      return false;
  }
  unhandled("PadMode", mode);
}

}  // namespace

AxisMap map_axis(std::string_view op, const AxisPad& pad, int64_t size) {
  const auto need = [&](bool holds, const char* rule) {
    require(holds, op, ": ", pad.mode, " padding (", pad.before, ", ", pad.after, ") on axis ", pad.axis, " of size ",
            size, " ", rule);
  };
  need(std::min(pad.before, pad.after) >= -max_extent && std::max(pad.before, pad.after) <= max_extent, "is too large");
  const int64_t out = size + pad.before + pad.after;
  const int64_t kept = size + std::min<int64_t>(pad.before, 0) + std::min<int64_t>(pad.after, 0);
  const bool crops_first = crops_before_padding(pad.mode);
  need(crops_first ? kept >= 0 : out >= 0, "crops more than there is");
  if (pad.mode == PadMode::Circular) need(kept > 0 || out == 0, "leaves nothing to wrap around");
  if (!crops_first) need(size > 0, "has nothing to repeat; only constant padding fills an empty axis");

  AxisMap map = AxisMap::constant(size, out, pad.before);
  if (pad.before <= 0 && pad.after <= 0) return map;  // cropping is the same in every mode
  // Reflecting a single element can only repeat it.
  map.mode = pad.mode == PadMode::Reflect && size == 1 ? PadMode::Replicate : pad.mode;
  if (pad.mode == PadMode::Circular) {
    map.start = std::max<int64_t>(-pad.before, 0);
    map.length = kept;
  }
  return map;
}

PadMap::PadMap(std::string_view op, const Padding& padding, const Shape& input, DType dtype) : fill(padding.fill()) {
  require(fill.fits(dtype), op, ": the fill value ", fill, " does not fit ", dtype);
  for (const int64_t size : input) axes.push_back(AxisMap::identity(size));
  Shape seen = Shape::filled(input.rank(), 0);
  for (AxisPad pad : padding.axes()) {
    require(pad.axis >= -input.rank() && pad.axis < input.rank(), op, ": cannot pad axis ", pad.axis,
            " of an input of shape ", input);
    if (pad.axis < 0) pad.axis += input.rank();
    require(seen[pad.axis]++ == 0, op, ": axis ", pad.axis, " is named twice; pad it in two calls");
    axes[pad.axis] = map_axis(op, pad, input[pad.axis]);
  }
  try {
    output_shape().numel();
  } catch (const Error& error) {
    fail(op, ": the padded ", error.what());
  }
}

Shape PadMap::input_shape() const {
  Shape shape;
  for (const AxisMap& axis : axes) shape.push_back(axis.size);
  return shape;
}

Shape PadMap::output_shape() const {
  Shape shape;
  for (const AxisMap& axis : axes) shape.push_back(axis.padded);
  return shape;
}

std::vector<AxisMap> PadMap::merged(const Shape& layout) const {
  std::vector<AxisMap> result;
  for (const int64_t axis : layout) {
    const AxisMap& map = axes[axis];
    if (map.is_identity() && !result.empty() && result.back().is_identity()) {
      result.back() = AxisMap::identity(result.back().size * map.size);
    } else if (!map.is_identity() || map.size != 1) {
      result.push_back(map);
    }
  }
  if (result.empty()) result.push_back(AxisMap::identity(1));
  return result;
}

}  // namespace hem::detail

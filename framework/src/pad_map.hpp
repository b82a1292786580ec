#pragma once

#include <hem/padding.hpp>
#include <string_view>
#include <vector>

#include "framework/src/kernels/axis_map.hpp"

namespace hem::detail {

// A Padding checked against an input: one map for each of the input's axes.
struct PadMap {
  PadMap(std::string_view op, const Padding& padding, const Shape& input, DType dtype);

  Shape input_shape() const;
  Shape output_shape() const;
  // The maps in memory order, with neighbouring unpadded axes joined into one axis. Never empty.
  std::vector<AxisMap> merged(const Shape& layout) const;

  std::vector<AxisMap> axes;
  Scalar fill;
};

// The map of one axis of length `size`; `pad.axis` only names it in errors.
AxisMap map_axis(std::string_view op, const AxisPad& pad, int64_t size);

}  // namespace hem::detail

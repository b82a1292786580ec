// The operators that make, move or choose elements.

#include <algorithm>
#include <numeric>

#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {
namespace {

using C = const Call&;
using Integers = std::vector<int64_t>;

Integers first_axes(std::size_t count) {
  Integers axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t clamped_axis(int64_t axis, int64_t rank) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); }

Shape joined(Shape first, const Shape& second) {
  for (const int64_t size : second) first.push_back(size);
  return first;
}

Tensor shape(C c) {
  const int64_t rank = c[0].dim();
  const Shape sizes =
      sizes_of(c[0], clamped_axis(c.integer("start", 0), rank), clamped_axis(c.integer("end", rank), rank));
  return tensor(Integers(sizes.begin(), sizes.end()));
}

Tensor constant_of_shape(C c) {
  const AttributeProto* value = c.find("value", AttributeProto::Type::Tensor);
  if (value == nullptr) return zeros(c.integers_in(0));
  require(value->tensor.array.defined() && value->tensor.array.numel() == 1, "the value must be one number");
  const DType dtype = value->tensor.array.dtype;
  double real = 0;
  int64_t integer = 0;
  is_floating_point(dtype) ? read_back(&real, value->tensor.array, DType::Float64)
                           : read_back(&integer, value->tensor.array, DType::Int64);
  return full(c.integers_in(0), is_floating_point(dtype) ? Scalar(real) : Scalar(integer), {dtype});
}

Tensor range(C c) {
  const Scalar start = c.number_in(0), end = c.number_in(1), step = c.number_in(2);
  const bool leads = (end.to<double>() - start.to<double>()) * step.to<double>() > 0;
  return arange(start, leads ? end : start, step, {c[0].dtype()});
}

Tensor reshape(C c) {
  Integers sizes = c.integers_in(1);
  c.follow_batch(sizes, c[0]);
  for (int64_t axis = 0; axis < std::ssize(sizes) && c.integer("allowzero", 0) == 0; ++axis) {
    if (sizes[axis] == 0) sizes[axis] = c[0].size(axis);
  }
  return c[0].reshape(sizes);
}

Tensor flatten(C c) {
  const int64_t rank = c[0].dim(), given = c.integer("axis", 1);
  const int64_t axis = given == rank ? rank : checked_axis("Flatten", given, rank);
  const Tensor columns = axis == rank ? c[0].unsqueeze(-1) : c[0].flatten(axis);
  return axis == 0 ? columns.unsqueeze(0) : axis == 1 ? columns : columns.flatten(0, axis - 1);
}

Tensor squeeze(C c) {
  const Integers axes = c.integers(1, "axes");
  if (axes.empty() && c.has(1)) return c[0];
  Tensor result = c[0].squeeze(axes);
  require(axes.empty() || result.dim() + std::ssize(axes) == c[0].dim(), "the axes ", Shape(axes), " of shape ",
          array_of(c[0]).shape, " are not all of size 1");
  return result;
}

Tensor unsqueeze(C c) {
  Integers axes = c.integers(1, "axes");
  for (int64_t& axis : axes) axis = checked_axis("Unsqueeze", axis, c[0].dim() + std::ssize(axes));
  std::ranges::sort(axes);
  Tensor result = c[0];
  for (const int64_t axis : axes) result = result.unsqueeze(axis);
  return result;
}

Tensor transpose(C c) {
  Integers reversed = first_axes(c[0].dim());
  std::ranges::reverse(reversed);
  return c[0].permute(c.integers("perm", reversed));
}

Tensor expand(C c) {
  const Integers sizes = c.integers_in(1);
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }), "shape ", Shape(sizes),
          " has a negative size");
  return expand_copy(c[0], sizes);
}

Tensor slice_backward(const Tensor& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  const auto mirrored = [size](int64_t index, int64_t least) {
    return size - 1 - std::clamp(index < 0 ? index + size : index, least, size - 1);
  };
  return x.flip(axis).slice(axis, mirrored(start, 0), mirrored(end, -1), -std::max(step, -size));
}

Tensor slice(C c) {
  const Integers starts = c.integers_in(1), ends = c.integers_in(2);
  const Integers axes = c.has(3) ? c.integers_in(3) : first_axes(starts.size());
  const Integers steps = c.has(4) ? c.integers_in(4) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "the starts, ends, axes and steps differ in number");
  Tensor result = c[0];
  for (std::size_t i = 0; i < starts.size(); ++i)
    result = steps[i] < 0 ? slice_backward(result, axes[i], starts[i], ends[i], steps[i])
                          : result.slice(axes[i], starts[i], ends[i], steps[i]);
  return result;
}

Tensor split(C c) {
  const int64_t axis = c.integer("axis", 0), count = std::ssize(c.node.proto.outputs);
  Integers sizes = c.integers(1, "split");
  require(c.integer("num_outputs", count) == count && (sizes.empty() || std::ssize(sizes) == count),
          "the parts and the outputs differ in number");
  if (sizes.empty()) {
    const int64_t length = c[0].size(axis), each = ceil_div(length, count);
    for (int64_t part = 0; part < count; ++part) sizes.push_back(std::clamp<int64_t>(length - part * each, 0, each));
  }
  const Tensors parts = c[0].split(sizes, axis);
  c.later_outputs.assign(parts.begin() + 1, parts.end());
  return parts.front();
}

Tensor pad(C c) {
  const Integers amounts = c.integers_in(1);
  const Integers axes = c.has(3) ? c.integers_in(3) : first_axes(c[0].dim());
  require(amounts.size() == 2 * axes.size(), "needs two amounts for each of ", axes.size(), " axes, got ",
          amounts.size());
  const std::string_view name = c.text("mode", "constant");
  const PadMode mode = name == "reflect" ? PadMode::Reflect
                       : name == "edge"  ? PadMode::Replicate
                       : name == "wrap"  ? PadMode::Circular
                                         : PadMode::Constant;
  std::vector<AxisPad> pads;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = amounts[i], after = amounts[axes.size() + i];
    pads.push_back({axes[i], before, after, before == 0 && after == 0 ? PadMode::Constant : mode});
  }
  const Scalar fill = mode == PadMode::Constant && c.has(2) ? c.number_in(2) : 0;
  if (mode != PadMode::Constant || std::ranges::all_of(amounts, [](int64_t amount) { return amount >= 0; }))
    return pad_axes(c[0], pads, fill);
  // ONNX's crop may reach into the fill on the other side.
  std::vector<AxisPad> crops = pads;
  for (AxisPad& crop : crops) crop = {crop.axis, std::min<int64_t>(crop.before, 0), std::min<int64_t>(crop.after, 0)};
  for (AxisPad& pad : pads) pad = {pad.axis, std::max<int64_t>(pad.before, 0), std::max<int64_t>(pad.after, 0)};
  return pad_axes(pad_axes(c[0], pads, fill), crops);
}

// ONNX's indices may count from the end.
Tensor from_start(const Tensor& indices, const Tensor& x, int64_t axis, bool is_known) {
  const bool is_plain = is_known && !(indices < 0).any().item<bool>();
  return (is_plain ? indices : where(indices < 0, indices + x.size(axis), indices)).to(x.device());
}

Tensor gather(C c) {
  const int64_t axis = checked_axis("Gather", c.integer("axis", 0), c[0].dim());
  if (c.is_known(1) && c[1].dim() == 0) return c[0].select(axis, c[1].item<int64_t>());
  Tensor chosen = c[0].index_select(axis, from_start(c[1], c[0], axis, c.is_known(1)).flatten());
  if (c[1].dim() == 1) return chosen;
  return chosen.reshape(joined(joined(sizes_of(c[0], 0, axis), c[1].shape()), sizes_of(c[0], axis + 1, c[0].dim())));
}

Tensor scatter(C c, const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& updates) {
  return c.text("reduction", "none") == "add" ? x.scatter_add(axis, indices, updates)
                                              : x.scatter(axis, indices, updates);
}

// The data as a matrix, and the row that each tuple on the indices' last axis names.
std::pair<Tensor, Tensor> rows_named(C c, int64_t batch_axes) {
  const Tensor& x = c[0];
  const int64_t end = batch_axes + c[1].size(-1);
  require(batch_axes >= 0 && batch_axes < c[1].dim() && end <= x.dim(), "the indices name more axes than the data has");
  Shape batch = sizes_of(x, 0, batch_axes);
  while (batch.rank() < c[1].dim() - 1) batch.push_back(1);
  Tensor rows = arange(batch.numel(), {.device = x.device()}).reshape(batch);
  for (int64_t axis = batch_axes; axis < end; ++axis) {
    // Looking an index up refuses one that is out of range.
    const Tensor index = from_start(c[1].select(-1, axis - batch_axes), x, axis, c.is_known(1));
    rows = rows * x.size(axis) +
           arange(x.size(axis), {.device = x.device()}).index_select(0, index.flatten()).reshape(index.shape());
  }
  return {x.reshape({sizes_of(x, 0, end).numel(), sizes_of(x, end, x.dim()).numel()}), rows.flatten()};
}

Tensor gather_nd(C c) {
  const int64_t batch_axes = c.integer("batch_dims", 0);
  const auto [matrix, rows] = rows_named(c, batch_axes);
  return matrix.index_select(0, rows).reshape(
      joined(sizes_of(c[1], 0, c[1].dim() - 1), sizes_of(c[0], batch_axes + c[1].size(-1), c[0].dim())));
}

Tensor scatter_nd(C c) {
  const auto [matrix, rows] = rows_named(c, 0);
  const Shape shape{rows.size(0), matrix.size(1)};
  return scatter(c, matrix, 0, rows.unsqueeze(1).expand(shape), c[2].reshape(shape)).reshape(c[0].shape());
}

Tensor triangle(C c) {
  const auto places = [&](int64_t axis) { return arange(c[0].size(axis), {.device = c[0].device()}); };
  const Tensor diagonals = places(-1) - places(-2).unsqueeze(1);
  const Scalar first = c.has(1) ? c.number_in(1) : 0;
  return c[0].masked_fill(c.integer("upper", 1) != 0 ? diagonals < first : diagonals > first, 0);
}

// PyTorch's order of the channels is the one that ONNX calls CRD. This swaps the two factors of their number.
Tensor regrouped(const Tensor& x, int64_t outer) {
  require(x.dim() == 4, "needs (N, C, H, W)");
  return x.reshape({x.size(0), outer, -1, x.size(2), x.size(3)}).transpose(1, 2).flatten(1, 2);
}

Tensor depth_to_space(C c) {
  const int64_t side = c.integer("blocksize");
  return pixel_shuffle(c.text("mode", "DCR") == "CRD" ? c[0] : regrouped(c[0], Shape{side, side}.numel()), side);
}

Tensor space_to_depth(C c) {
  Tensor deep = pixel_unshuffle(c[0], c.integer("blocksize"));
  return c.text("mode", "DCR") == "CRD" ? deep : regrouped(deep, c[0].size(1));
}

constexpr Operator operators[] = {
    {"Identity", [](C c) { return c[0]; }},
    {"Shape", shape, "start end"},
    {"Size", [](C c) { return full({}, c[0].numel()); }},
    {"ConstantOfShape", constant_of_shape, "value", 0},
    {"Range", range, "", 0},
    {"RandomNormalLike", [](C c) { return randn_like(c[0]) * c.real("scale", 1) + c.real("mean", 0); }, "mean scale"},
    {"RandomUniformLike",
     [](C c) { return rand_like(c[0]) * (c.real("high", 1) - c.real("low", 0)) + c.real("low", 0); }, "high low"},
    {"Reshape", reshape, "allowzero", 1},
    {"Flatten", flatten, "axis"},
    {"Squeeze", squeeze, "axes", 1},
    {"Unsqueeze", unsqueeze, "axes", 1},
    {"Transpose", transpose, "perm"},
    {"Expand", expand, "", 1},
    {"Tile", [](C c) { return c[0].repeat(c.integers_in(1)); }, "", 1},
    {"Concat", [](C c) { return cat(c.inputs, c.integer("axis")); }, "axis"},
    {"Split", split, "axis num_outputs split", 1, all},
    {"Slice", slice, "", 1},
    {"Pad", pad, "mode=constant|reflect|edge|wrap", 1},
    {"Gather", gather, "axis", 1},
    {"GatherElements",
     [](C c) { return c[0].gather(c.integer("axis", 0), from_start(c[1], c[0], c.integer("axis", 0), c.is_known(1))); },
     "axis", 1},
    {"GatherND", gather_nd, "batch_dims", 1},
    {"ScatterElements",
     [](C c) {
       return scatter(c, c[0], c.integer("axis", 0), from_start(c[1], c[0], c.integer("axis", 0), c.is_known(1)), c[2]);
     },
     "axis reduction=none|add"},
    {"ScatterND", scatter_nd, "reduction=none|add"},
    {"NonZero", [](C c) { return c[0].nonzero().transpose(0, 1); }},
    {"Trilu", triangle, "upper", 1},
    {"DepthToSpace", depth_to_space, "blocksize mode=DCR|CRD"},
    {"SpaceToDepth", space_to_depth, "blocksize mode=DCR|CRD"},
};

}  // namespace

std::span<const Operator> shape_operators() { return operators; }

}  // namespace hem::detail::onnx

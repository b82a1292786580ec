// Convolution, pooling, norms and sampling, in ONNX's operators.

#include <algorithm>
#include <bit>
#include <cmath>
#include <hem/ops/pooling.hpp>

#include "autograd/src/op.hpp"
#include "graph/src/onnx/builder.hpp"

namespace hem::detail::onnx {
namespace {

using E = const Export&;

int64_t dims(E e) { return e.op.integer("dims"); }

// An option with a value for each spatial axis.
Shape each(E e, const char* name) { return expand_option(e.op.kind, name, e.op.list(name), dims(e)); }

Sizes each_size(E e, const char* name, int64_t count) {
  Sizes sizes = e.sizes(name);
  sizes.resize(count, sizes.front());
  return sizes;
}

Shape twice(Shape amounts) {
  for (int64_t axis = 0, count = amounts.rank(); axis < count; ++axis) amounts.push_back(amounts[axis]);
  return amounts;
}

// hem's spatial ops also take an input without a batch axis.
template <Term (*Write)(E, const Term&)>
Term batched(E e) {
  return e.rank() == dims(e) + 2 ? Write(e, e[0]) : Write(e, e[0].along("Unsqueeze", {0})).along("Squeeze", {0});
}

Shape kernel_of(E e) { return std::vector(e.value(1).shape.begin() + 2, e.value(1).shape.end()); }

Term along_channels(const Term& values, int64_t rank) {
  Shape shape = Shape::filled(rank - 1, 1);
  shape[0] = -1;
  return values.along("Reshape", shape);
}

Term conv(E e, const Term& x) {
  const Shape kernel = kernel_of(e), strides = each(e, "stride"), dilations = each(e, "dilation"),
              amounts = each(e, "padding");
  const std::vector<PadMode> modes = expand_option("conv", "padding_mode", e.op.list<PadMode>("padding_mode"), dims(e));
  Shape zeros = Shape::filled(2 * dims(e), 0);
  std::vector<SizePad> others;
  for (int64_t axis = 0; axis < dims(e); ++axis) {
    const auto size = [&] { return e.size(axis - dims(e)); };
    const int64_t reach = (kernel[axis] - 1) * dilations[axis];
    Size total = e.op.flag("same") ? reach : 2 * amounts[axis];
    if (e.op.flag("same") && strides[axis] > 1) {
      const Size last = size() - 1;
      total = larger(last / strides[axis] * strides[axis] - last + reach, 0);
    }
    if (modes[axis] == PadMode::Constant && total.known) {
      zeros[axis] = *total.known / 2;
      zeros[dims(e) + axis] = *total.known - zeros[axis];
    } else {
      others.push_back({axis + 2, size(), total / 2, total - total / 2, modes[axis]});
    }
  }
  return padded(x, others).then("Conv", {e[1], e[2]},
                                {{"dilations", dilations},
                                 {"group", e.op.integer("groups")},
                                 {"kernel_shape", kernel},
                                 {"pads", zeros},
                                 {"strides", strides}});
}

// A matrix of 0 and 1 from a condition.
Term ones_where(const Term& a, const char* comparison, const Term& b, DType dtype) {
  return a.then(comparison, {b}).being(DType::Bool).to(dtype);
}

// Multiplies one axis of (N, C, ...) by a matrix of (size, new size).
Term mixed(const Term& x, int64_t rank, int64_t axis, const Term& matrix) {
  return swapped(swapped(x, rank, axis, rank - 1).then("MatMul", {matrix}), rank, axis, rank - 1);
}

// In a mode other than Constant, the margins are folded back onto the places that they would be copies of.
Term conv_transpose(E e, const Term& x) {
  const Shape kernel = kernel_of(e), strides = each(e, "stride"), dilations = each(e, "dilation"),
              amounts = each(e, "padding");
  const Shape extras = each(e, "output_padding");
  const std::vector<PadMode> modes =
      expand_option("conv_transpose", "padding_mode", e.op.list<PadMode>("padding_mode"), dims(e));
  const auto write = [&](const Term& bias, const Shape& crops, const Shape& added) {
    return x.then("ConvTranspose", {e[1], bias},
                  {{"dilations", dilations},
                   {"group", e.op.integer("groups")},
                   {"kernel_shape", kernel},
                   {"output_padding", added},
                   {"pads", twice(crops)},
                   {"strides", strides}});
  };
  if (std::ranges::count(modes, PadMode::Constant) == dims(e) && std::ranges::equal(extras, strides, std::less()))
    return write(e[2], amounts, extras);
  Term result = write({}, Shape::filled(dims(e), 0), Shape::filled(dims(e), 0));
  for (int64_t axis = 0; axis < dims(e); ++axis) {
    const Size whole = (e.size(axis - dims(e)) - 1) * strides[axis] + ((kernel[axis] - 1) * dilations[axis] + 1);
    const Size size = whole + (extras[axis] - 2 * amounts[axis]);
    result = padded(result, {{axis + 2, whole, 0, extras[axis], PadMode::Constant}});
    if (modes[axis] == PadMode::Constant || amounts[axis] == 0) {
      result = sliced(result, axis + 2, amounts[axis], size + amounts[axis]);
      continue;
    }
    const Term sources =
        pad_sources(e.out, {axis + 2, size, amounts[axis], amounts[axis], modes[axis]}).along("Unsqueeze", {1});
    result = mixed(result, dims(e) + 2, axis + 2, ones_where(sources, "Equal", e.out.range(0, size), e.dtype()));
  }
  return e[2] ? result + along_channels(e[2], dims(e) + 2) : result;
}

// A window that is as large as a free image is the way to write a global pool without the adaptive one.
bool is_global(E e) {
  if (!e.has_rules() || each(e, "padding") != Shape::filled(dims(e), 0)) return false;
  for (int64_t axis = 0; axis < dims(e); ++axis) {
    if (!e.is_size_of_input("kernel_size", e.op.at("kernel_size").is_list ? axis : 0, e.rank() - dims(e) + axis))
      return false;
  }
  // With one window, neither its size nor its stride is written.
  for (const char* name : {"kernel_size", "stride"}) e.sizes(name);
  return true;
}

Shape pool_strides(E e) { return each(e, e.op.shape("stride").empty() ? "kernel_size" : "stride"); }

// This opset's shape inference keeps a last window that starts in the padding, and so may a runtime.
Term without_empty_windows(E e, Term pooled) {
  for (int64_t axis = 0; e.op.flag("ceil_mode") && axis < dims(e); ++axis) {
    const int64_t padding = each(e, "padding")[axis], stride = pool_strides(e)[axis];
    const int64_t extent =
        (each(e, "kernel_size")[axis] - 1) * (e.op.has("dilation") ? each(e, "dilation")[axis] : 1) + 1;
    if (extent < padding + stride)
      pooled = sliced(pooled, axis + 2, 0, (e.size(axis - dims(e)) + (padding - 1)) / stride + 1);
  }
  return pooled;
}

Term max_pool(E e, const Term& x) {
  if (is_global(e)) return x.then("GlobalMaxPool");
  return without_empty_windows(e, x.then("MaxPool", {},
                                         {{"ceil_mode", e.op.flag("ceil_mode")},
                                          {"dilations", each(e, "dilation")},
                                          {"kernel_shape", each(e, "kernel_size")},
                                          {"pads", twice(each(e, "padding"))},
                                          {"strides", pool_strides(e)}}));
}

Term avg_pool(E e, const Term& x) {
  if (is_global(e)) return x.then("GlobalAveragePool");
  return without_empty_windows(e, x.then("AveragePool", {},
                                         {{"ceil_mode", e.op.flag("ceil_mode")},
                                          {"count_include_pad", e.op.flag("count_include_pad")},
                                          {"kernel_shape", each(e, "kernel_size")},
                                          {"pads", twice(each(e, "padding"))},
                                          {"strides", pool_strides(e)}}));
}

template <bool Averages>
Term adaptive_pool(E e, const Term& x) {
  const Sizes outs = each_size(e, "output_size", dims(e));
  if (std::ranges::all_of(outs, [](const Size& out) { return out.is(1); }))
    return x.then(Averages ? "GlobalAveragePool" : "GlobalMaxPool");
  Shape kernel;
  for (int64_t axis = 0; axis < dims(e); ++axis) {
    const int64_t size = e.value().free_shape[e.rank() - dims(e) + axis], out = outs[axis].known.value_or(0);
    if (size > 0 && out > 0 && size % out == 0) kernel.push_back(size / out);
  }
  if (kernel.rank() == dims(e))
    return x.then(Averages ? "AveragePool" : "MaxPool", {}, {{"kernel_shape", kernel}, {"strides", kernel}});
  Term result = x;
  for (int64_t axis = 0; axis < dims(e); ++axis) {
    const Size size = e.size(axis - dims(e));
    const Term out = e.out.scalar(outs[axis]), starts = e.out.range(0, size * outs[axis], size);
    const Term firsts = starts / out, lasts = (starts + e.out.scalar(size - 1)) / out;
    if constexpr (Averages) {
      const Term places = e.out.range(0, size).along("Unsqueeze", {1});
      const Term from_first = ones_where(places, "GreaterOrEqual", firsts, e.dtype());
      const Term inside = from_first * ones_where(places, "LessOrEqual", lasts, e.dtype());
      result = mixed(result, dims(e) + 2, axis + 2, inside / inside.along("ReduceSum", {0}));
    } else {
      const Term windows =
          (e.out.range(0, size / outs[axis] + 2).along("Unsqueeze", {1}) + firsts).then("Min", {lasts});
      result = result.then("Gather", {windows}, {{"axis", axis + 2}}).along("ReduceMax", {axis + 2}, {{"keepdims", 0}});
    }
  }
  return result;
}

// Runtimes round the places of the nearest mode in their own ways, so hem's are written out unless they are exact.
Term nearest_by_indices(E e) {
  const Shape& shape = e.value().free_shape;
  if (e.has_rules() || std::any_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size < 0; })) return {};
  std::vector<Tensor> sources;
  bool is_exact = true;
  for (int64_t axis = 2; axis < e.rank(); ++axis) {
    Shape line = Shape::filled(e.rank(), 1), image = shape;
    line[axis] = shape[axis];
    image[0] = image[1] = 1;
    Tensor chosen = run_op(e.op, {arange(shape[axis], {e.dtype()}).reshape(line).expand(image)}, Device());
    for (int64_t other = 0; other < e.rank(); ++other) chosen = other == axis ? chosen : chosen.slice(other, 0, 1);
    const int64_t factor = chosen.numel() / shape[axis];
    is_exact &= std::has_single_bit(static_cast<std::uint64_t>(factor)) &&
                (floor(arange(chosen.numel()) / factor) == chosen.flatten()).all().item<bool>();
    sources.push_back(chosen.flatten().to(DType::Int64));
  }
  if (is_exact) return {};
  Term result = e[0];
  for (int64_t axis = 2; axis < e.rank(); ++axis)
    result = result.then("Gather", {e.out.constant(sources[axis - 2])}, {{"axis", axis}});
  return result;
}

Term interpolate(E e) {
  const auto mode = e.op.choice<InterpolateMode>("mode");
  const bool is_nearest = mode == InterpolateMode::Nearest, aligns = e.op.flag("align_corners");
  if (Term gathered = is_nearest ? nearest_by_indices(e) : Term()) return gathered;
  Term scales, sizes;
  if (!e.op.shape("size").empty()) {
    Sizes shape{e.size(0), e.size(1)};
    for (const Size& size : each_size(e, "size", e.rank() - 2)) shape.push_back(size);
    sizes = e.out.list(shape);
  } else {
    std::vector<double> factors =
        expand_option("interpolate", "scale_factor", e.op.list<double>("scale_factor"), e.rank() - 2);
    factors.insert(factors.begin(), {1, 1});
    // ONNX rounds a factor to single precision, and aligns the corners of a size that it has not rounded down.
    const bool is_whole = std::ranges::all_of(factors, [](double factor) { return factor == std::floor(factor); });
    if (aligns && !is_whole) {
      const Term shape = e[0].then("Shape").being(DType::Int64).to(DType::Float64);
      sizes = (shape * e.out.constant(tensor(factors))).then("Floor").to(DType::Int64);
    } else {
      scales = e.out.constant(tensor(factors, {DType::Float32}));
    }
  }
  return e[0].then("Resize", {{}, scales, sizes},
                   {{"coordinate_transformation_mode", is_nearest ? "asymmetric"
                                                       : aligns   ? "align_corners"
                                                                  : "half_pixel"},
                    {"mode", is_nearest                         ? "nearest"
                             : mode == InterpolateMode::Bicubic ? "cubic"
                                                                : "linear"},
                    {"nearest_mode", "floor"}});
}

Term grid_sample(E e) {
  const auto mode = e.op.choice<InterpolateMode>("mode");
  const auto padding = e.op.choice<PadMode>("padding_mode");
  const bool aligns = e.op.flag("align_corners");
  require(padding != PadMode::Circular && (padding != PadMode::Symmetric || !aligns), "ONNX's GridSample has no ",
          padding, " padding");
  return e[0].then("GridSample", {e[1]},
                   {{"align_corners", aligns},
                    {"mode", mode == InterpolateMode::Nearest   ? "nearest"
                             : mode == InterpolateMode::Bicubic ? "cubic"
                                                                : "linear"},
                    {"padding_mode", padding == PadMode::Constant    ? "zeros"
                                     : padding == PadMode::Replicate ? "border"
                                                                     : "reflection"}});
}

// With aligned corners, ONNX puts a single pixel at -1, and hem at 0.
Term affine_grid(E e) {
  const Sizes size = e.sizes("size");
  Sizes columns(size.rbegin(), size.rend() - 2);
  for (Size& column : columns) column = smaller(column - 1, 1);
  columns.emplace_back(1);
  const bool aligns = e.op.flag("align_corners");
  const Term theta = aligns ? e[0] * e.out.list(columns).to(e.dtype()) : e[0];
  return theta.then("AffineGrid", {e.out.list(size)}, {{"align_corners", aligns}});
}

// ONNX's norms need their weight and bias.
Term filled_in(E e, std::size_t input, const Sizes& shape) {
  return e[input] ? e[input] : e[0].number(input == 1 ? 1 : 0).then("Expand", {e.out.list(shape)});
}

Term with_affine(E e, Term x) {
  if (e[1]) x = x * along_channels(e[1], e.rank());
  return e[2] ? x + along_channels(e[2], e.rank()) : x;
}

Term plain_instance_norm(E e, const Term& x, const Size& channels) {
  const Term shape = e.out.list(Sizes{channels});
  return x.then("InstanceNormalization", {x.number(1).then("Expand", {shape}), x.number(0).then("Expand", {shape})},
                {{"epsilon", e.op.real("eps")}});
}

Term channel_norm(E e) {
  const double eps = e.op.real("eps");
  const Sizes channels{e.size(1)};
  if (!e.op.flag("training"))
    return e[0].then("BatchNormalization", {filled_in(e, 1, channels), filled_in(e, 2, channels), e[3], e[4]},
                     {{"epsilon", eps}, {"momentum", 1 - e.op.real("momentum")}});
  if (e.op.kind == "instance_norm")
    return e[0].then("InstanceNormalization", {filled_in(e, 1, channels), filled_in(e, 2, channels)},
                     {{"epsilon", eps}});
  Shape axes = row_major(e.rank());
  axes.erase(1);
  const Term centred = e[0] - e[0].along("ReduceMean", axes);
  return with_affine(
      e, centred / (centred * centred).along("ReduceMean", axes).then("Add", {centred.number(eps)}).then("Sqrt"));
}

// ONNX's own GroupNormalization of this opset has a weight for each group, and is deprecated.
Term group_norm(E e) {
  const int64_t groups = e.op.integer("groups");
  const Term normalized = plain_instance_norm(e, e[0].along("Reshape", {0, groups, -1}), groups);
  return with_affine(e, normalized.then("Reshape", {e[0].then("Shape")}));
}

Term layer_norm(E e) {
  const Sizes shape = e.sizes("shape");
  return e[0].then("LayerNormalization", {filled_in(e, 1, shape), e[2]},
                   {{"axis", -static_cast<int64_t>(shape.size())}, {"epsilon", e.op.real("eps")}});
}

constexpr Exporter exporters[] = {
    {"conv", batched<conv>},
    {"conv_transpose", batched<conv_transpose>},
    {"max_pool", batched<max_pool>},
    {"avg_pool", batched<avg_pool>},
    {"adaptive_avg_pool", batched<adaptive_pool<true>>},
    {"adaptive_max_pool", batched<adaptive_pool<false>>},
    {"interpolate", interpolate},
    {"grid_sample", grid_sample},
    {"affine_grid", affine_grid},
    {"batch_norm", channel_norm},
    {"instance_norm", channel_norm},
    {"group_norm", group_norm},
    {"layer_norm", layer_norm},
};

}  // namespace

std::span<const Exporter> network_exporters() { return exporters; }

}  // namespace hem::detail::onnx

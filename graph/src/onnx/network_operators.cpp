// The operators that are layers: convolution, pooling, norms, sampling, dropout and attention.

#include <algorithm>
#include <cmath>
#include <hem/ops/attention.hpp>
#include <hem/ops/sampling.hpp>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/ops/spatial.hpp"
#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {
namespace {

using C = const Call&;
using Integers = std::vector<int64_t>;

// The attributes that convolutions and pools share.
struct Sliding {
  Sliding(C c, const Integers& weight_kernel = {}) : dims(c[0].dim() - 2), auto_pad(c.text("auto_pad", "NOTSET")) {
    require(dims >= 1 && dims <= 3, "needs (N, C) and one to three more axes, got shape ", array_of(c[0]).shape);
    kernel = list(c, "kernel_shape", weight_kernel, dims, 1);
    require(weight_kernel.empty() || kernel == weight_kernel, "kernel_shape is not that of the weight");
    strides = list(c, "strides", Integers(dims, 1), dims, 1);
    dilations = list(c, "dilations", Integers(dims, 1), dims, 1);
    const Integers pads = list(c, "pads", Integers(2 * dims, 0), 2 * dims, 0);
    require(auto_pad == "NOTSET" || std::ranges::count(pads, 0) == 2 * dims, "has both pads and auto_pad");
    before.assign(pads.begin(), pads.begin() + dims);
    after.assign(pads.begin() + dims, pads.end());
  }

  static Integers list(C c, const char* name, const Integers& otherwise, int64_t count, int64_t least) {
    Integers values = c.integers(name, otherwise);
    const auto suits = [least](int64_t value) { return value >= least && value <= INT32_MAX; };
    require(std::ssize(values) == count && std::ranges::all_of(values, suits), name, " needs ", count,
            " numbers of at least ", least, ", got ", Shape(values));
    return values;
  }

  int64_t extent(int64_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool is_same() const { return auto_pad.starts_with("SAME"); }

  void share_out(int64_t axis, int64_t total) {
    total = std::max<int64_t>(total, 0);
    before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  void pad_to_same(const Tensor& x) {
    for (int64_t axis = 0; is_same() && axis < dims; ++axis) {
      const int64_t size = x.size(axis + 2);
      share_out(axis, (size - 1) / strides[axis] * strides[axis] + extent(axis) - size);
    }
  }

  // What `ceil_mode` adds after the padding. No window starts there.
  Integers overhang(const Tensor& x) const {
    Integers amounts;
    for (int64_t axis = 0; axis < dims; ++axis) {
      const int64_t size = before[axis] + x.size(axis + 2), room = size + after[axis] - extent(axis);
      const int64_t last_start = round_up(std::max<int64_t>(room, 0), strides[axis]);
      amounts.push_back(last_start < size ? last_start - room : 0);
    }
    return amounts;
  }

  int64_t dims;
  std::string_view auto_pad;
  Integers kernel, strides, dilations, before, after;
};

Tensor padded(const Tensor& x, const Integers& before, const Integers& after, Scalar value = 0) {
  std::vector<AxisPad> axes(before.size());
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) axes[axis] = {axis + 2, before[axis], after[axis]};
  return pad_axes(x, axes, value);
}

Integers kernel_of(const Tensor& weight) {
  const Shape kernel = sizes_of(weight, 2, weight.dim());
  return {kernel.begin(), kernel.end()};
}

Tensor conv(C c) {
  Sliding window(c, kernel_of(c[1]));
  ConvOptions options{.stride = window.strides, .dilation = window.dilations, .groups = c.integer("group", 1)};
  Tensor x = c[0];
  if (window.auto_pad == "SAME_UPPER") {
    options.padding = same;
  } else if (window.pad_to_same(x); window.before == window.after) {
    options.padding = Ints(window.before);
  } else {
    x = padded(x, window.before, window.after);
  }
  return convolution(window.dims, x, c[1], c.optional(2), options);
}

Tensor conv_transpose(C c) {
  Sliding window(c, kernel_of(c[1]));
  const int64_t dims = window.dims;
  const Integers extras = Sliding::list(c, "output_padding", Integers(dims, 0), dims, 0);
  const bool has_shape = c.node.proto.find("output_shape") != nullptr;
  bool is_plain = true;
  for (int64_t axis = 0; axis < dims; ++axis) {
    if (has_shape || window.is_same()) {
      const int64_t size = c[0].size(axis + 2), spread = Shape{size, window.strides[axis]}.numel();
      const int64_t whole = spread - window.strides[axis] + window.extent(axis) + extras[axis];
      const int64_t wanted = has_shape ? Sliding::list(c, "output_shape", {}, dims, 1)[axis] : spread;
      window.share_out(axis, whole - wanted);
      window.after[axis] = whole - wanted - window.before[axis];
    }
    is_plain &= window.before[axis] == window.after[axis] && extras[axis] < window.strides[axis];
  }
  ConvTransposeOptions options{.stride = window.strides, .groups = c.integer("group", 1), .dilation = window.dilations};
  if (is_plain) {
    options.padding = window.before;
    options.output_padding = extras;
    return transposed_convolution(dims, c[0], c[1], c.optional(2), options);
  }
  for (int64_t axis = 0; axis < dims; ++axis) {
    window.before[axis] = -window.before[axis];
    window.after[axis] = extras[axis] - window.after[axis];
  }
  const Tensor sums = padded(transposed_convolution(dims, c[0], c[1], {}, options), window.before, window.after);
  return c.has(2) ? sums + along_channels(c[2], sums.dim()) : sums;
}

// Whether hem's pools take this padding themselves.
bool is_plain_pool(const Sliding& window) {
  return window.before == window.after &&
         std::ranges::equal(window.before, window.kernel,
                            [](int64_t amount, int64_t size) { return amount <= size / 2; });
}

Tensor max_pooled(C c) {
  Sliding window(c);
  window.pad_to_same(c[0]);
  const bool ceil_mode = c.integer("ceil_mode", 0) != 0 && window.auto_pad == "NOTSET";
  Tensor x = is_floating_point(c[0].dtype()) ? c[0] : c[0].to(DType::Float32);
  MaxPoolOptions options{window.strides, window.before, window.dilations, ceil_mode};
  if (!is_plain_pool(window)) {
    const Integers none(window.dims, 0);
    x = padded(padded(x, window.before, window.after, -HUGE_VAL), none, ceil_mode ? window.overhang(x) : none,
               -HUGE_VAL);
    options = {.stride = window.strides, .dilation = window.dilations};
  }
  return max_pool(window.dims, x, window.kernel, options).to(c[0].dtype());
}

Tensor average_pooled(C c) {
  Sliding window(c);
  window.pad_to_same(c[0]);
  const bool ceil_mode = c.integer("ceil_mode", 0) != 0 && window.auto_pad == "NOTSET";
  const bool counts_padding = c.integer("count_include_pad", 0) != 0;
  if (is_plain_pool(window) && std::ranges::count(window.dilations, 1) == window.dims)
    return avg_pool(window.dims, c[0], window.kernel, {window.strides, window.before, ceil_mode, counts_padding});
  // The sums of the input, over those of ones in its place.
  const Integers none(window.dims, 0), overhang = ceil_mode ? window.overhang(c[0]) : none;
  const bool is_dilated = std::ranges::count(window.dilations, 1) < window.dims;
  require(!is_dilated || !counts_padding || overhang == none,
          "ONNX's runtimes disagree on a dilated window that counts padding in ceil_mode");
  const auto sums = [&](const Tensor& x, int fill) {
    Shape box{x.size(1), 1};
    for (const int64_t size : window.kernel) box.push_back(size);
    return convolution(window.dims, padded(padded(x, window.before, window.after, fill), none, overhang),
                       ones(box, x.options()), {},
                       {.stride = window.strides, .dilation = window.dilations, .groups = x.size(1)});
  };
  Shape plane{1, 1};
  for (const int64_t size : sizes_of(c[0], 2, c[0].dim())) plane.push_back(size);
  return sums(c[0], 0) / sums(ones(plane, c[0].options()), counts_padding ? 1 : 0);
}

Integers axes_from(const Tensor& x, int64_t first) {
  Integers axes;
  for (int64_t axis = checked_axis("the operator", first, x.dim()); axis < x.dim(); ++axis) axes.push_back(axis);
  return axes;
}

// With running statistics the graph's mode decides, which `training_mode` has set at first. Others cannot learn.
Tensor batch_normalized(C c) {
  NormOptions options{
      .weight = c[1], .bias = c[2], .momentum = 1 - c.real("momentum", 0.9), .eps = c.real("epsilon", 1e-5)};
  options.training =
      c.node.has_running_statistics ? c.context.training && !c.context.is_part : c.integer("training_mode", 0) != 0;
  if (c.node.has_running_statistics || !options.training) {
    options.running_mean = c[3];
    options.running_var = c[4];
  }
  if (options.training || (!c[3].requires_grad() && !c[4].requires_grad())) return batch_norm(c[0], options);
  const auto along = [&](const Tensor& values) { return along_channels(values, c[0].dim()); };
  return (c[0] - along(c[3])) * along(c[1] * rsqrt(c[4] + options.eps)) + along(c[2]);
}

// Before opset 21, the scale and the bias have a value for each group.
Tensor group_normalized(C c) {
  const int64_t groups = c.integer("num_groups");
  require(groups > 0, "num_groups must be positive");
  const auto for_channels = [&](const Tensor& values) {
    return c.node.opset >= 21 ? values : values.unsqueeze(1).expand({groups, c[0].size(1) / groups}).flatten();
  };
  return group_norm(c[0], groups, {for_channels(c[1]), for_channels(c[2]), c.real("epsilon", 1e-5)});
}

Tensor layer_normalized(C c) {
  const Integers axes = axes_from(c[0], c.integer("axis", -1));
  const Shape shape = sizes_of(c[0], axes.front(), c[0].dim());
  const double eps = c.real("epsilon", 1e-5);
  if (c.wants(1) || c.wants(2))
    c.later_outputs = {c[0].mean(axes, true), rsqrt(c[0].var(axes, {.correction = 0, .keepdim = true}) + eps)};
  if (c[1].shape() == shape && (!c.has(2) || c[2].shape() == shape))
    return layer_norm(c[0], shape, {c[1], c.optional(2), eps});
  const Tensor scaled = layer_norm(c[0], shape, {.eps = eps}) * c[1];
  return c.has(2) ? scaled + c[2] : scaled;
}

Tensor rms_normalized(C c) {
  return c[0] * rsqrt(pow(c[0], 2).mean(axes_from(c[0], c.integer("axis", -1)), true) + c.real("epsilon", 1e-5)) * c[1];
}

// A file that was exported for training has a constant true for its mode, and then the graph's mode decides.
Tensor dropped(C c) {
  const bool is_active = c.has(2) && c[2].item<bool>() && (c.context.training || !c.is_known(2));
  const double share = !is_active ? 0 : c.has(1) ? c[1].item<double>() : c.real("ratio", 0.5);
  require(share == 0 || c.node.proto.find("seed") == nullptr,
          "a seed of its own is not supported; hem::manual_seed sets hem's");
  if (!c.wants(1)) return dropout(c[0], share);
  const Tensor factors = dropout(ones_like(c[0]), share);
  c.later_outputs = {factors != 0};
  return c[0] * factors;
}

Tensor sampled(C c) {
  const std::string_view mode = c.text("mode", "linear"), padding = c.text("padding_mode", "zeros");
  return grid_sample(c[0], c[1],
                     {.mode = mode == "nearest"         ? InterpolateMode::Nearest
                              : mode.ends_with("cubic") ? InterpolateMode::Bicubic
                                                        : InterpolateMode::Bilinear,
                      .padding_mode = padding == "border"       ? PadMode::Replicate
                                      : padding == "reflection" ? PadMode::Reflect
                                                                : PadMode::Constant,
                      .align_corners = c.integer("align_corners", 0) != 0});
}

Tensor attention(C c) {
  require(!c.has(4) && !c.has(5) && !c.has(6), "a cache of keys and values is not supported");
  const auto by_heads = [&](const Tensor& x, const char* heads) {
    return x.dim() == 3 ? x.reshape({x.size(0), x.size(1), c.integer(heads), -1}).transpose(1, 2) : x;
  };
  const Tensor query = by_heads(c[0], "q_num_heads");
  // Several heads of queries may share one of keys and values.
  const auto shared = [&](const Tensor& given) {
    Tensor x = by_heads(given, "kv_num_heads");
    require(x.dim() == 4 && query.dim() == 4 && x.size(1) > 0, "needs inputs of three or four axes");
    return x.size(1) == query.size(1)
               ? x
               : x.unsqueeze(2).expand({-1, -1, query.size(1) / x.size(1), -1, -1}).flatten(1, 2);
  };
  const Tensor key = shared(c[1]);
  AttentionOptions options{.attn_mask = c.optional(3), .is_causal = c.integer("is_causal", 0) != 0};
  if (c.node.proto.find("scale") != nullptr) options.scale = c.real("scale", 1);
  if (c.has(3)) {
    require(c[3].size(-1) == key.size(2), "a mask that is shorter than the keys is not supported");
    if (std::exchange(options.is_causal, false)) {
      const Tensor is_later =
          arange(key.size(2), {.device = key.device()}) > arange(query.size(2), {.device = key.device()}).unsqueeze(1);
      options.attn_mask = c[3].masked_fill(is_later, c[3].dtype() == DType::Bool ? Scalar(false) : Scalar(-HUGE_VAL));
    }
  }
  const Tensor result = scaled_dot_product_attention(query, key, shared(c[2]), options);
  return c[0].dim() == 3 ? result.transpose(1, 2).flatten(2) : result;
}

constexpr Operator operators[] = {
    {"Conv", conv, "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides"},
    {"ConvTranspose", conv_transpose,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape output_padding output_shape pads "
     "strides"},
    // `storage_order` is for the second output, which is refused as such.
    {"MaxPool", max_pooled,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads storage_order strides"},
    {"AveragePool", average_pooled,
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"GlobalAveragePool", [](C c) { return c[0].mean(axes_from(c[0], 2), true); }},
    {"GlobalMaxPool", [](C c) { return c[0].max(axes_from(c[0], 2), true); }},
    {"BatchNormalization", batch_normalized, "epsilon momentum spatial=1 training_mode"},
    {"InstanceNormalization",
     [](C c) { return instance_norm(c[0], {.weight = c[1], .bias = c[2], .eps = c.real("epsilon", 1e-5)}); },
     "epsilon"},
    {"GroupNormalization", group_normalized, "epsilon num_groups stash_type=1"},
    {"LayerNormalization", layer_normalized, "axis epsilon stash_type=1", all, 3},
    {"RMSNormalization", rms_normalized, "axis epsilon stash_type=1"},
    {"Dropout", dropped, "ratio seed", 1, 2},
    {"Resize", resize,
     "antialias axes "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric "
     "cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "mode=nearest|linear|cubic "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     1},
    {"GridSample", sampled,
     "align_corners mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection"},
    {"AffineGrid", [](C c) { return affine_grid(c[0], c.integers_in(1), c.integer("align_corners", 0) != 0); },
     "align_corners", 1},
    {"Attention", attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0 scale softcap=0 softmax_precision=1"},
};

}  // namespace

std::span<const Operator> network_operators() { return operators; }

}  // namespace hem::detail::onnx

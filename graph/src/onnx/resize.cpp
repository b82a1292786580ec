// ONNX's Resize. What PyTorch exports is `interpolate`. Any other form is a weighted sum of slices, axis by axis.

#include <algorithm>
#include <cmath>
#include <hem/ops/pooling.hpp>
#include <map>

#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {
namespace {

struct ResizedAxis {
  int64_t size;
  int64_t out;
  double scale = 1;

  bool is_exact() const { return scale == static_cast<double>(out) / static_cast<double>(size); }
};

// By axis. Only those that change, or whose size the node gives, are read.
using Axes = std::map<int64_t, ResizedAxis>;

int64_t checked_size(double size) {
  require(size >= 1 && size <= INT32_MAX, "cannot resize an axis to ", size);
  return static_cast<int64_t>(size);
}

Axes resized_axes(const Call& call, bool by_size) {
  const Tensor& x = call[0];
  std::vector<int64_t> sizes = by_size ? call.integers_in(3) : std::vector<int64_t>();
  const std::vector<double> scales = by_size ? std::vector<double>() : call[2].to_vector<double>();
  const std::vector<int64_t> named = call.integers("axes");
  const int64_t count = named.empty() ? x.dim() : std::ssize(named);
  require(std::ssize(sizes) + std::ssize(scales) == count, "needs a size or a scale for each of ", count, " axes");
  if (named.empty()) call.follow_batch(sizes, x);
  Axes axes;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = named.empty() ? i : checked_axis("Resize", named[i], x.dim());
    if (!by_size && scales[i] == 1) continue;
    const auto size = static_cast<double>(checked_size(static_cast<double>(x.size(axis))));
    const int64_t out = checked_size(by_size ? static_cast<double>(sizes[i]) : static_cast<float>(size * scales[i]));
    axes[axis] = {x.size(axis), out, by_size ? static_cast<double>(out) / size : scales[i]};
  }
  if (const std::string_view policy = call.text("keep_aspect_ratio_policy", "stretch");
      by_size && count > 0 && policy != "stretch") {
    const auto [least, most] =
        std::ranges::minmax_element(axes, {}, [](const auto& entry) { return entry.second.scale; });
    const double scale = (policy == "not_larger" ? least : most)->second.scale;
    for (auto& [index, axis] : axes)
      axis = {axis.size, checked_size(std::round(scale * static_cast<double>(axis.size))), scale};
  }
  return axes;
}

std::optional<InterpolateOptions> as_interpolation(const Call& call, const Axes& axes, bool by_size) {
  const std::string_view mode = call.text("mode", "nearest"),
                         places = call.text("coordinate_transformation_mode", "half_pixel");
  const int64_t rank = call[0].dim();
  bool suits = rank >= 3 && rank <= 5 && is_floating_point(call[0].dtype()) && call.integer("antialias", 0) == 0 &&
               call.integer("exclude_outside", 0) == 0 && call.text("keep_aspect_ratio_policy", "stretch") == "stretch";
  suits &= mode == "nearest" ? places == "asymmetric" && call.text("nearest_mode", "") == "floor"
                             : places.ends_with("half_pixel") || places == "align_corners";
  suits &= mode != "cubic" || (rank == 4 && call.real("cubic_coeff_a", -0.75) == -0.75);
  for (const auto& [index, axis] : axes) {
    suits &= index >= 2 || axis.scale == 1;
    suits &= axis.is_exact() || (places != "align_corners" && axis.out != axis.size &&
                                 axis.out == static_cast<int64_t>(axis.scale * static_cast<double>(axis.size)));
    suits &= axis.out > 1 || axis.size == 1 || places != "pytorch_half_pixel";
  }
  if (!suits) return std::nullopt;
  InterpolateOptions options{.mode = mode == "nearest"  ? InterpolateMode::Nearest
                                     : mode == "linear" ? InterpolateMode::Linear
                                                        : InterpolateMode::Bicubic,
                             .align_corners = places == "align_corners"};
  std::vector<int64_t> sizes;
  std::vector<double> scales;
  for (int64_t index = 2; index < rank; ++index) {
    const auto found = axes.find(index);
    by_size ? sizes.push_back(found != axes.end() ? found->second.out : call[0].size(index))
            : scales.push_back(found != axes.end() ? found->second.scale : 1);
  }
  options.size = sizes;
  options.scale_factor = scales;
  return options;
}

// Where in the input an output lies.
double place_of(std::string_view places, const ResizedAxis& axis, double output) {
  const auto size = static_cast<double>(axis.size);
  const double exact_out = axis.is_exact() ? static_cast<double>(axis.out) : size * axis.scale;
  if (places == "asymmetric") return output / axis.scale;
  if (places == "align_corners") return axis.out == 1 ? 0 : output * (size - 1) / static_cast<double>(axis.out - 1);
  if (places == "pytorch_half_pixel" && axis.out == 1) return 0;
  const double shift =
      places == "half_pixel_symmetric" ? size / 2 * (1 - static_cast<double>(axis.out) / exact_out) : 0;
  return shift + (output + 0.5) / axis.scale - 0.5;
}

double nearest(std::string_view rounding, double place) {
  if (rounding == "floor") return std::floor(place);
  if (rounding == "ceil") return std::ceil(place);
  return rounding == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
}

// Keys's kernel.
double cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Tensor resized(const Call& call, const Tensor& x, int64_t index, const ResizedAxis& axis) {
  const std::string_view mode = call.text("mode", "nearest");
  const double stretch = call.integer("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((mode == "cubic" ? 2 : 1) / stretch));
  const int64_t taps = mode == "nearest" ? 1 : 2 * reach;
  constexpr int64_t most_terms = 1 << 26;
  require(taps <= most_terms / axis.out, "resizing ", axis.size, " to ", axis.out,
          " in this mode takes too many terms");
  std::vector<int64_t> inputs;
  std::vector<double> weights;
  for (int64_t output = 0; output < axis.out; ++output) {
    const double place =
        place_of(call.text("coordinate_transformation_mode", "half_pixel"), axis, static_cast<double>(output));
    const double first =
        taps == 1 ? nearest(call.text("nearest_mode", ""), place) : std::floor(place) + 1 - static_cast<double>(reach);
    for (int64_t input = static_cast<int64_t>(first), tap = 0; tap < taps; ++tap, ++input) {
      const double distance = std::abs(static_cast<double>(input) - place) * stretch;
      inputs.push_back(std::clamp<int64_t>(input, 0, axis.size - 1));
      const bool is_left_out = inputs.back() != input && call.integer("exclude_outside", 0) != 0;
      weights.push_back(is_left_out       ? 0
                        : mode == "cubic" ? cubic(distance, call.real("cubic_coeff_a", -0.75))
                                          : std::max(1 - distance, 0.0));
    }
  }
  Tensor terms = x.index_select(index, tensor(inputs, {.device = x.device()}));
  if (taps == 1) return terms;
  require(is_floating_point(x.dtype()), "only the nearest mode resizes ", x.dtype());
  Shape shape = x.shape(), weight_shape = Shape::filled(x.dim() + 1 - index, 1);
  shape.insert(index, axis.out);
  weight_shape[0] = axis.out;
  shape[index + 1] = weight_shape[1] = taps;
  const Tensor shares = tensor(weights, x.options()).reshape(weight_shape);
  return (terms.reshape(shape) * (shares / shares.sum(1, true))).sum(index + 1);
}

}  // namespace

Tensor resize(const Call& call) {
  const bool by_size = call.has(3) && call[3].numel() > 0;
  const Axes axes = resized_axes(call, by_size);
  if (const std::optional<InterpolateOptions> options = as_interpolation(call, axes, by_size))
    return interpolate(call[0], *options);
  Tensor result = call[0];
  for (const auto& [index, axis] : axes) {
    if (axis.scale != 1) result = resized(call, result, index, axis);
  }
  return result;
}

}  // namespace hem::detail::onnx

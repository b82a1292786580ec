// The thresholds of the convolutions. A method is chosen by an estimate of its time, in the vector multiply-adds that
// a core could do meanwhile. The constants are fitted to measurements of each method forced in turn.

#include "cpu/src/convolution/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <hem/cpu.hpp>
#include <utility>

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/convolution/staging.hpp"
#include "cpu/src/convolution/winograd_tiling.hpp"
#include "cpu/src/simd/depthwise_kernels.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::cpu {
namespace {

// Winograd spreads the rounding error of a tile's largest value over the tile, so a fill value must be like the data.
constexpr double largest_winograd_fill = 16;
constexpr int64_t least_winograd_channels = 12;
constexpr int64_t longest_widened_line = 4096;

// Costs for one vector, in multiply-adds.
constexpr double square_transform_cost = 9;  // of a point of a tile, either way
constexpr double row_transform_cost = 6;
constexpr double weight_transform_cost = 6;  // of a point of a filter, with its packing
constexpr double staging_cost = 4;
constexpr double widening_cost = 10;
constexpr double depthwise_output_cost = 8;
constexpr double transposing_cost = 20;  // of a weight's gradient, on its way to memory
constexpr double tap_cost = 2;           // of going on to the next tap, for each row
constexpr double row_cost = 20;          // of listing a pixel for Indirect
constexpr double sum_of_lanes_cost = 5;
constexpr double narrow_cost = 1.3;     // of a multiply-add in the narrow kernels, which wait for their loads
constexpr double shuffled_cost = 1.4;   // of one in a group of Depthwise
constexpr double short_sum_cost = 1.1;  // of one in Winograd's GEMMs
constexpr double spilt_sum_cost = 1.4;  // of the same, where the tiles outgrow the second-level cache

// Not measured, so they lean to Float32: the cost of rounding a vector in memory, and the least saving worth its calls.
constexpr double pairing_cost = 16;
constexpr double least_pairing_gain = 50'000;
// For a frozen model: of fetching one weight, and of listing one tile along an axis.
constexpr double streaming_cost = 1.5;
constexpr double tile_table_cost = 800;

// With up to this many output pixels or tiles, the weights are packed as the run goes.
constexpr int64_t few_pixels = 1024;
constexpr int64_t few_tiles = 128;
constexpr int64_t most_listed_taps = 1 << 18;  // for all of those pixels, since Indirect then lists them at once
// A corner pixel has taps of its own, so its region gives a GEMM just one row for each image. Such regions matter most
// in small images, so Indirect takes more of those together.
constexpr int64_t small_image_pixels = 256;
constexpr int64_t least_images = 8;
// A multiple of every micro-tile's height.
constexpr int64_t row_unit = 24;
constexpr int64_t least_block_pixels = 4 * row_unit;

// What a thread works on at once, in elements. The first four suit the second-level cache, and the others the third.
constexpr int64_t most_slab_elements = 72 << 10;
constexpr int64_t box_elements = 16 << 10;
constexpr int64_t plane_elements = 96 << 10;
constexpr int64_t weight_block_elements = 64 << 10;
constexpr int64_t weight_grad_plane_elements = 200 << 10;
constexpr int64_t streamed_plane_elements = 800 << 10;
constexpr int64_t most_winograd_weights = 1 << 20;  // that are packed ahead
constexpr int64_t most_cached_weights = 128 << 10;
// For each lane. More rows take so long over a slab that its first fetch does not count.
constexpr int64_t most_streaming_rows = 16;

// A weight gradient is cut into about this many tasks. Each chunk costs a pass over the weights, so it needs many
// pixels.
constexpr int64_t weight_grad_tasks = 16;
constexpr int64_t least_chunk_pixels = 512;
constexpr int64_t least_depthwise_chunk_pixels = 32;
// Above this, skipping the lines of zero padding saves less than the smaller GEMMs lose.
constexpr double most_real_share = 0.96;

thread_local const std::string* forced_method = nullptr;

int64_t lanes_of(DType dtype) { return dtype == DType::Float32 ? kernels<float>().lanes : kernels<double>().lanes; }
int64_t panel_width_for(DType dtype, int64_t columns) {
  return dtype == DType::Float32 ? cpu::panel_width_for<float>(columns) : cpu::panel_width_for<double>(columns);
}

// The size that cuts `total` into the fewest parts of at most about `most`, all nearly equal and multiples of `unit`.
int64_t even_part(int64_t total, int64_t most, int64_t unit) {
  return std::min(total, round_up(ceil_div(total, ceil_div(total, std::max(most, unit))), unit));
}

int64_t output_pixels(const Convolution& conv) { return conv.window.batch * conv.window.output_pixels(); }

bool suits_depthwise(const Convolution& conv, DType dtype) {
  const int64_t members = conv.group_inputs();
  if (conv.groups == 1 || members != conv.group_outputs()) return false;
  return members == 1 || (dtype == DType::Float32 && depthwise_kernels<float>().of_groups.longest_run > 0 &&
                          lanes_of(dtype) % members == 0 && members < lanes_of(dtype));
}

bool is_matrix_product(const Convolution& conv) {
  return conv.groups == 1 && std::ranges::all_of(conv.window.axes, is_plain);
}

bool can_be_swapped(const Convolution& conv) {
  return std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && (axis.map.mode == PadMode::Constant || axis.map.is_identity());
  });
}

Convolution swapped(Convolution conv) {
  std::swap(conv.window.channels, conv.out_channels);
  conv.fill = 0;
  for (WindowAxis& axis : conv.window.axes) {
    const int64_t inputs = axis.map.size;
    axis.map = AxisMap::constant(axis.out, axis.span(inputs), axis.span(1) - 1 - axis.map.before);
    axis.out = inputs;
  }
  return conv;
}

void halve_sums(Plan& plan) {
  Convolution& conv = plan.conv;
  const int64_t groups = plan.pass == Pass::WeightGrad ? 1 : conv.groups;
  int64_t& terms = plan.pass == Pass::Forward     ? conv.window.channels
                   : plan.pass == Pass::InputGrad ? conv.out_channels
                                                  : conv.window.batch;
  plan.unpaired = terms / groups;
  terms = ceil_div(plan.unpaired, int64_t{2}) * groups;
  plan.factors = pair_factors();
}

// The divisor of the batch whose channels leave the fewest lanes empty, within a few vectors.
int64_t images_side_by_side(const Convolution& conv, DType dtype) {
  const int64_t lanes = lanes_of(dtype);
  const auto vectors = [&](int64_t images) {
    return conv.window.batch / images * ceil_div(images * conv.out_channels, lanes);
  };
  int64_t best = 1;
  for (int64_t images = 2; conv.out_channels < lanes && images * conv.out_channels <= 4 * lanes; ++images) {
    if (conv.window.batch % images == 0 && vectors(images) < vectors(best)) best = images;
  }
  return best;
}

// The wide input must stay near the size of the operands, and Depthwise's tables grow with a line.
bool suits_widening(const Convolution& conv, DType dtype) {
  const int64_t multiplier = conv.group_outputs();
  const Window& window = conv.window;
  return conv.group_inputs() == 1 && multiplier < lanes_of(dtype) &&
         (multiplier > 1 || images_side_by_side(conv, dtype) > 1) &&
         (multiplier - 2) * window.input_pixels() <= 2 * multiplier * window.output_pixels() &&
         window.axes[2].out <= longest_widened_line;
}

bool suits_tiles(const WindowAxis& axis) {
  return axis.kernel > axis.stride && (axis.stride == 1 || axis.dilation == 1);
}

// The share of the taps that do not fall on zero padding, as an estimate.
double real_share(const WindowAxis& axis) {
  if (axis.map.mode != PadMode::Constant) return 1;
  const auto skipped = [&](int64_t amount) {
    const auto reach = static_cast<double>(std::max<int64_t>(amount, 0));
    return reach / static_cast<double>(axis.stride) * (reach / static_cast<double>(axis.dilation) + 1) / 2;
  };
  const double of_both = skipped(axis.map.before) + skipped(axis.span(axis.out) - axis.map.interior_end());
  return std::max(1 - of_both / static_cast<double>(axis.out) / static_cast<double>(axis.kernel), 0.3);
}
double real_share_of_lines(const Window& window) { return real_share(window.axes[0]) * real_share(window.axes[1]); }
double real_share(const Window& window) { return real_share_of_lines(window) * real_share(window.axes[2]); }

double estimate(const Plan& plan) {
  const Convolution& conv = plan.conv;
  const Method& method = plan.method;
  const int64_t lanes = lanes_of(plan.dtype);
  const auto vectors = [&](int64_t count) { return static_cast<double>(ceil_div(count, lanes)); };
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double pixels = real(output_pixels(conv));
  const double taps = real(conv.window.taps());
  // A panel of one vector waits for its loads.
  const double n_vectors = std::max(vectors(plan.n_channels()), 1.2);
  const double k = real(plan.k_channels());
  switch (method.algorithm) {
    case Algorithm::Depthwise:
      return pixels * (k == 1 ? taps + depthwise_output_cost : shuffled_cost * taps * k) * vectors(conv.out_channels) /
             real(conv.groups);
    case Algorithm::Widened: {
      const double copied = real(conv.window.batch * conv.window.input_pixels()) + (plan.block_images > 1 ? pixels : 0);
      const double of_pixel = vectors(plan.block_images * conv.out_channels) / real(plan.block_images);
      return (pixels * (taps + depthwise_output_cost) + copied * widening_cost) * of_pixel / real(conv.groups);
    }
    case Algorithm::Pointwise:
      return pixels * k * n_vectors;
    case Algorithm::Indirect: {
      const double rows = plan.pass == Pass::Forward ? pixels : real(conv.window.batch * conv.window.input_pixels());
      const double products = pixels * taps * real_share(conv.window);
      if (method.narrow)
        return real(plan.n_channels()) *
               (products * (vectors(plan.k_channels()) * narrow_cost + tap_cost / 2) + rows * sum_of_lanes_cost);
      // The borders give short runs of rows, unless there are many images.
      const double ragged =
          1 + (1 - real_share(conv.window)) * 6 / real(conv.window.batch * conv.window.axes[2].dilation);
      return products * (k * n_vectors + tap_cost) * ragged + rows * row_cost / real(conv.groups);
    }
    case Algorithm::Staged: {
      const int64_t joined = Staging::joined_taps(conv.window);
      const double stretches = taps / real(joined);
      const Staging staging(conv, plan.block_rows, conv.group_inputs());
      const double copy = real(staging.box_count()) * vectors(staging.buffer_size()) * staging_cost;
      const double share = plan.skips_padding ? real_share_of_lines(conv.window) : 1;
      const bool transposes = plan.pass == Pass::WeightGrad && !method.swapped;
      if (!method.narrow)
        return copy + pixels * share * (taps * k * n_vectors + stretches * tap_cost) +
               (transposes ? taps * k * n_vectors * transposing_cost : 0);
      const double sums = plan.pass == Pass::Forward ? sum_of_lanes_cost : 0;
      return copy + pixels * real(plan.n_channels()) *
                        (stretches * (vectors(joined * plan.k_channels()) * narrow_cost + tap_cost / 6) + sums);
    }
    case Algorithm::Winograd: {
      const TileShape shape(conv, method);
      const double products = real(shape.parts) * k * n_vectors;
      const double transformed = real(shape.parts) * vectors(conv.group_inputs()) + vectors(conv.group_outputs());
      const double transforms = plan.packing == Packing::Once ? 0
                                : plan.packs_ahead && plan.pass != Pass::WeightGrad
                                    ? 1
                                    : real(ceil_div(shape.tiles, plan.block_rows));
      const int64_t k_parts = plan.pass == Pass::Forward ? shape.parts : 1;
      const bool spills = plan.pass != Pass::WeightGrad &&
                          plan.block_rows * shape.points() * k_parts * plan.k_channels() > 3 * plane_elements;
      const double of_tile = (spills ? spilt_sum_cost : short_sum_cost) * products +
                             transformed * (method.square ? square_transform_cost : row_transform_cost);
      return real(shape.points()) * (real(shape.tiles) * of_tile + products * weight_transform_cost * transforms);
    }
  }
  unhandled("Algorithm", method.algorithm);
}

// A frozen model's weights come from memory while the sums go on, and its calls are too short to hide their tables.
double estimate_when_frozen(const Plan& plan) {
  int64_t weights = plan.conv.window.taps();
  double tables = 0;
  if (plan.method.algorithm == Algorithm::Winograd) {
    const TileShape shape(plan.conv, plan.method);
    weights = shape.points() * shape.parts;
    for (const TiledAxis& axis : shape.axes)
      tables += static_cast<double>(axis.tiles() * axis.parts()) * tile_table_cost;
  }
  const double streaming = static_cast<double>(weights * plan.k_channels() * plan.n_channels()) * streaming_cost;
  const double sums = estimate(plan);
  return std::max(sums, streaming) + std::min(sums, streaming) / 4 + tables / static_cast<double>(plan.conv.groups);
}

// Pairing is a pass over both operands.
double estimate_of_pairing(const Convolution& conv, const Plan& plan, Pass pass) {
  if (bfloat16_units() != Bfloat16Units::Fast) return INFINITY;
  const int64_t inputs = conv.window.batch * conv.window.input_pixels() * conv.group_inputs();
  const int64_t outputs = output_pixels(conv) * conv.group_outputs();
  const int64_t weights = plan.packing == Packing::Once ? 0 : conv.fan_in() * conv.group_outputs();
  const int64_t elements =
      pass == Pass::WeightGrad ? inputs + outputs : weights + (pass == Pass::Forward ? inputs : outputs);
  return static_cast<double>(ceil_div(elements, lanes_of(plan.dtype))) * pairing_cost +
         least_pairing_gain / static_cast<double>(conv.groups);
}

// The blocks are as large as the cache allows, unless that leaves too few tasks.
void size_weight_grad(Plan& plan) {
  const Convolution& conv = plan.conv;
  const int64_t lanes = lanes_of(plan.dtype);
  const int64_t taps = conv.window.taps();
  const bool is_winograd = plan.method.algorithm == Algorithm::Winograd;
  const bool is_depthwise = plan.method.algorithm == Algorithm::Depthwise;
  const int64_t most_chunks =
      std::clamp<int64_t>(output_pixels(conv) / (is_depthwise ? least_depthwise_chunk_pixels : least_chunk_pixels), 1,
                          2 * weight_grad_tasks);
  if (is_depthwise || plan.method.narrow) {
    plan.block_inputs = conv.group_inputs();
    plan.block_outputs = is_depthwise ? conv.out_channels : conv.group_outputs();
    plan.block_rows = 256;
    plan.chunks = std::min(most_chunks, is_depthwise ? weight_grad_tasks : 2 * weight_grad_tasks);
    return;
  }
  const int64_t elements =
      std::clamp<int64_t>(conv.fan_in() * conv.out_channels / ceil_div(weight_grad_tasks / 2, most_chunks), 1 << 12,
                          is_winograd ? 4 * weight_block_elements : weight_block_elements);
  // Square blocks stage, pack and transform the least.
  const auto side = static_cast<int64_t>(std::sqrt(elements / taps));
  plan.panel_width = panel_width_for(plan.dtype, conv.group_outputs());
  plan.block_outputs =
      even_part(conv.group_outputs(), std::max(side * 3 / 2, elements / conv.fan_in()), plan.panel_width);
  plan.block_inputs = even_part(conv.group_inputs(), elements / taps / plan.block_outputs, lanes);
  const int64_t blocks = conv.groups * ceil_div(conv.group_outputs(), plan.block_outputs) *
                         ceil_div(conv.group_inputs(), plan.block_inputs);
  plan.chunks =
      std::min(most_chunks, static_cast<int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(weight_grad_tasks, blocks))));
  if (plan.chunks > 2) plan.chunks -= plan.chunks % 2;
  if (!is_winograd) {
    plan.block_rows = std::clamp<int64_t>(box_elements / std::max(plan.block_inputs, plan.block_outputs), 128, 256);
    plan.skips_padding = conv.fill == 0 && real_share_of_lines(conv.window) < most_real_share &&
                         conv.window.axes[2].kernel * plan.block_inputs >= least_block_pixels;
    return;
  }
  const TileShape shape(conv, plan.method);
  const int64_t fitting =
      weight_grad_plane_elements / (shape.points() * (shape.parts * plan.block_inputs + plan.block_outputs));
  plan.block_rows = even_part(ceil_div(shape.tiles, plan.chunks), std::clamp<int64_t>(fitting, 64, 128), 1);
}

bool gains_from_streaming(const Plan& plan) {
  const Convolution& conv = plan.conv;
  if (plan.packing != Packing::Once || plan.method.narrow) return false;
  int64_t rows = output_pixels(conv);
  int64_t weights = conv.fan_in() * conv.out_channels;
  if (plan.method.algorithm == Algorithm::Winograd) {
    const TileShape shape(conv, plan.method);
    rows = shape.tiles;
    weights = shape.points() * shape.parts * conv.group_inputs() * conv.out_channels;
  }
  // Weights that outgrow the second-level cache come anew for each block of rows.
  return weights > most_cached_weights || rows <= most_streaming_rows * lanes_of(plan.dtype);
}

void size_product(Plan& plan) {
  const Convolution& conv = plan.conv;
  const int64_t lanes = lanes_of(plan.dtype);
  const int64_t pixels = plan.pass == Pass::Forward ? conv.window.output_pixels() : conv.window.input_pixels();
  const int64_t rows = conv.window.batch * pixels;
  plan.panel_width = plan.method.narrow ? plan.n_channels() : panel_width_for(plan.dtype, plan.n_channels());
  plan.slab_channels = plan.k_channels();
  plan.streams_weights = gains_from_streaming(plan);
  // Threads share out a single block by its panels, if it has several.
  const auto is_one_panel = [&] { return plan.group_panels() * conv.groups == 1; };
  switch (plan.method.algorithm) {
    case Algorithm::Depthwise:
    case Algorithm::Widened:
      return;
    case Algorithm::Pointwise:
      plan.slab_channels = even_part(plan.k_channels(), most_slab_elements / 4 / plan.panel_width, 2 * lanes);
      plan.block_rows = std::clamp<int64_t>(plane_elements / plan.k_channels(), 2 * row_unit, most_pointwise_rows);
      return;
    case Algorithm::Indirect: {
      // Many rows want long stretches of their channels, and few want a slab that is used while it is fresh.
      const int64_t slab_elements = std::clamp(64 * output_pixels(conv), most_slab_elements / 9, most_slab_elements);
      if (!plan.method.narrow)
        plan.slab_channels =
            even_part(plan.k_channels(), slab_elements / (conv.window.taps() * plan.panel_width), 2 * lanes);
      plan.packs_ahead = output_pixels(conv) > std::min(few_pixels, most_listed_taps / conv.window.taps());
      plan.block_rows =
          plan.packs_ahead ? least_block_pixels : std::max(is_one_panel() ? rows / 2 : rows, least_block_pixels);
      plan.block_images = std::max(round_up(plan.block_rows / pixels, row_unit),
                                   pixels <= small_image_pixels ? row_unit : least_images);
      return;
    }
    case Algorithm::Staged:
      plan.block_rows = std::clamp<int64_t>(std::min(box_elements / conv.group_inputs(), rows / 2), least_block_pixels,
                                            8 * least_block_pixels);
      plan.packs_ahead = rows > 2 * plan.block_rows;
      if (plan.streams_weights)  // so two slabs share the cache
        plan.slab_channels =
            even_part(plan.k_channels(), most_slab_elements / (conv.window.taps() * plan.panel_width), 2 * lanes);
      return;
    case Algorithm::Winograd: {
      const TileShape shape(conv, plan.method);
      // A block has few rows to repay the loads of a wide panel.
      if (plan.panel_width > 3 * lanes) plan.panel_width = 2 * lanes;
      const bool forward = plan.pass == Pass::Forward;
      const int64_t tile_elements = shape.points() * (forward ? shape.parts * plan.k_channels() + plan.panel_width
                                                              : shape.parts * plan.panel_width + plan.k_channels());
      plan.packs_ahead = shape.tiles > few_tiles &&
                         shape.points() * shape.parts * plan.k_channels() * plan.n_channels() <= most_winograd_weights;
      if (plan.packs_ahead) {
        plan.block_rows =
            std::clamp<int64_t>(plane_elements / tile_elements / row_unit * row_unit, row_unit, 4 * row_unit);
        return;
      }
      plan.slab_channels =
          even_part(plan.k_channels(), most_slab_elements / (shape.points() * shape.parts * plan.panel_width), lanes);
      plan.block_rows =
          even_part(shape.tiles,
                    std::clamp<int64_t>(is_one_panel() ? shape.tiles / 2 : streamed_plane_elements / tile_elements, 32,
                                        few_tiles),
                    8);
      return;
    }
  }
  unhandled("Algorithm", plan.method.algorithm);
}

}  // namespace

std::string name_of(const Method& method) {
  if (Method plain = method; std::exchange(plain.paired, false)) return "bfloat16 " + name_of(plain);
  const WinogradForm form = winograd_forms[method.form];
  switch (method.algorithm) {
    case Algorithm::Indirect:
      return method.narrow ? "narrow indirect" : "indirect";
    case Algorithm::Staged:
      return text(method.swapped ? "swapped " : "", method.narrow ? "narrow staged" : "staged");
    case Algorithm::Pointwise:
      return "pointwise";
    case Algorithm::Depthwise:
      return "depthwise";
    case Algorithm::Widened:
      return "widened depthwise";
    case Algorithm::Winograd:
      return method.square ? text("Winograd F(", form.outputs, 'x', form.outputs, ", ", form.taps, 'x', form.taps, ')')
                           : text("Winograd F(", form.outputs, ", ", form.taps, ')');
  }
  unhandled("Algorithm", method.algorithm);
}

std::vector<Method> methods_for(const Convolution& conv, DType dtype, Pass pass, Packing packing) {
  std::vector<Method> methods;
  if (suits_depthwise(conv, dtype)) methods.push_back({Algorithm::Depthwise});
  if (suits_widening(conv, dtype)) methods.push_back({Algorithm::Widened});
  const int64_t columns = pass == Pass::InputGrad ? conv.group_inputs() : conv.group_outputs();
  for (const bool narrow : {false, true}) {
    if (narrow && columns >= lanes_of(dtype)) break;
    if (pass == Pass::InputGrad || (pass == Pass::Forward && conv.fill == 0))
      methods.push_back({Algorithm::Indirect, narrow});
    // Flipping the filter pays only where the sums are short.
    if (pass != Pass::InputGrad || (conv.group_outputs() <= 4 * lanes_of(dtype) && can_be_swapped(conv)))
      methods.push_back({.algorithm = Algorithm::Staged, .narrow = narrow, .swapped = pass == Pass::InputGrad});
  }
  const auto has_one_tap = [](const WindowAxis& axis) { return axis.kernel == 1 && axis.map.is_identity(); };
  if (packing == Packing::Once && pass == Pass::Forward && std::ranges::all_of(conv.window.axes, has_one_tap))
    methods.push_back({Algorithm::Pointwise});
  if (pass == Pass::WeightGrad && is_matrix_product(conv))
    methods.push_back({.algorithm = Algorithm::Staged, .swapped = true});
  if (dtype == DType::Float32 && (conv.fill == 0 || pass == Pass::InputGrad) &&
      hem::cpu::settings().bfloat16_products) {
    for (Method method : std::vector(methods)) {
      method.paired = true;
      if (!method.narrow && method.algorithm != Algorithm::Depthwise && method.algorithm != Algorithm::Widened)
        methods.push_back(method);
    }
  }
  // Float64 is left to the direct sums, which serve as a reference.
  if (dtype != DType::Float32 || !hem::cpu::settings().winograd || !suits_tiles(conv.window.axes[2]) ||
      (pass != Pass::InputGrad && !(std::abs(conv.fill) <= largest_winograd_fill)) ||
      std::min(conv.group_inputs(), conv.group_outputs()) < least_winograd_channels) {
    return methods;
  }
  for (int form = 0; form < winograd_form_count; ++form) {
    methods.push_back({.algorithm = Algorithm::Winograd, .form = form});
    if (suits_tiles(conv.window.axes[1]))
      methods.push_back({.algorithm = Algorithm::Winograd, .form = form, .square = true});
  }
  return methods;
}

Plan plan_for(const Convolution& conv, DType dtype, Pass pass, const Method& method, Packing packing) {
  Plan plan{.conv = conv, .dtype = dtype, .pass = pass, .method = method, .packing = packing};
  if (method.algorithm == Algorithm::Widened) {
    plan.block_images = images_side_by_side(conv, dtype);
    return plan;
  }
  if (method.paired) halve_sums(plan);
  if (method.swapped) plan.conv = swapped(plan.conv);
  if (method.swapped && pass == Pass::InputGrad) plan.pass = Pass::Forward;
  (pass == Pass::WeightGrad ? size_weight_grad : size_product)(plan);
  plan.packs_ahead |= method.swapped || packing == Packing::Once;
  if (packing == Packing::Once && method.algorithm == Algorithm::Winograd) plan.slab_channels = plan.k_channels();
  return plan;
}

Plan choose(const Convolution& conv, DType dtype, Pass pass, Packing packing) {
  Plan best{};
  double least = INFINITY;
  for (const Method& method : methods_for(conv, dtype, pass, packing)) {
    const Plan plan = plan_for(conv, dtype, pass, method, packing);
    if (forced_method != nullptr && name_of(method) == *forced_method) return plan;
    double time = packing == Packing::Once ? estimate_when_frozen(plan) : estimate(plan);
    if (method.paired) time += estimate_of_pairing(conv, plan, pass);
    if (time < least) {
      least = time;
      best = plan;
    }
  }
  return best;
}

ForcedMethod::ForcedMethod(std::string name)
    : name_(std::move(name)), previous_(std::exchange(forced_method, &name_)) {}
ForcedMethod::~ForcedMethod() { forced_method = previous_; }

bool ForcedMethod::is(std::string_view name) { return forced_method != nullptr && *forced_method == name; }

}  // namespace hem::detail::cpu

#include "cpu/src/convolution/winograd.hpp"

#include <algorithm>
#include <array>
#include <hem/cpu.hpp>
#include <optional>
#include <span>
#include <vector>

#include "cpu/src/convolution/packed_weights.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t tile_outputs = 4;
constexpr int64_t points = int64_t{winograd_tile_size} * winograd_tile_size;
// The offset of a pixel that is not in the image. It stays negative when the other axis's offset is added to it.
constexpr int64_t outside_image = -(int64_t{1} << 61);

const RealKernels<float>& simd() { return kernels<float>(); }

// The number of tiles that cover an axis. With dilation, a tile's pixels lie that far apart, and tiles interleave.
int64_t tiles_along(const WindowAxis& axis) {
  const int64_t period = tile_outputs * axis.dilation;
  return axis.out / period * axis.dilation + std::min(axis.out % period, axis.dilation);
}

// The offsets of each tile's inputs and outputs along one axis.
struct AxisTiles {
  using Offsets = std::array<int64_t, winograd_tile_size>;

  AxisTiles(const WindowAxis& axis, int64_t input_step, int64_t output_step)
      : inputs(tiles_along(axis)), outputs(inputs.size()) {
    for (int64_t tile = 0; tile < count(); ++tile) {
      for (int64_t i = 0; i < winograd_tile_size; ++i) {
        const int64_t position = (tile / axis.dilation * tile_outputs + i) * axis.dilation + tile % axis.dilation;
        const int64_t source = position < axis.map.padded ? axis.map.source(position) : -1;
        inputs[tile][i] = source < 0 ? outside_image : source * input_step;
        outputs[tile][i] = position < axis.out ? position * output_step : outside_image;
      }
    }
  }
  int64_t count() const { return std::ssize(inputs); }

  std::vector<Offsets> inputs;
  std::vector<Offsets> outputs;
};

// How the convolution is cut into tiles, which are numbered by image, output depth, height and width. A tile row is the
// tiles along the width that share the other three.
struct Tiling {
  explicit Tiling(const Convolution& conv)
      : depth(conv.window.axes[0]),
        in_channels(conv.window.channels),
        out_channels(conv.out_channels),
        input_line(conv.window.axes[2].map.size * in_channels),
        input_depth_step(conv.window.axes[1].map.size * input_line),
        output_depth_step(conv.window.axes[1].out * conv.window.axes[2].out * out_channels),
        heights(conv.window.axes[1], input_line, conv.window.axes[2].out * out_channels),
        widths(conv.window.axes[2], in_channels, out_channels),
        count(conv.window.batch * depth.out * heights.count() * widths.count()) {}

  // The offsets of the six input rows that a tile row reads under one tap of the depth.
  WinogradTile input_rows(int64_t tile_row, int64_t tap) const {
    const AxisTiles::Offsets& rows = heights.inputs[unravel(tile_row, heights.count())];
    const int64_t slice = depth.source(unravel(tile_row, depth.out), tap);
    WinogradTile tile{};
    for (int i = 0; i < winograd_tile_size; ++i)
      tile.rows[i] = slice < 0 ? outside_image : (tile_row * depth.map.size + slice) * input_depth_step + rows[i];
    return tile;
  }

  WinogradTile output_rows(int64_t tile_row) const {
    const AxisTiles::Offsets& rows = heights.outputs[unravel(tile_row, heights.count())];
    WinogradTile tile{};
    for (int i = 0; i < winograd_tile_size; ++i) tile.rows[i] = tile_row * output_depth_step + rows[i];
    return tile;
  }

  // The tiles in a TileBlock: as many as keep its planes in the second-level cache, but enough to pay for reading all
  // the transformed weights once for each block.
  int64_t block_size() const {
    constexpr int64_t cached_values = 48 << 10;
    constexpr int64_t least = 24;
    return std::max<int64_t>(cached_values / (points * (depth.kernel * in_channels + out_channels)) / least, 1) * least;
  }
  int64_t tile_cost() const { return points * depth.kernel * in_channels * out_channels / multiply_adds_per_element; }

  WindowAxis depth;
  int64_t in_channels;
  int64_t out_channels;
  int64_t input_line;
  int64_t input_depth_step;
  int64_t output_depth_step;
  AxisTiles heights;
  AxisTiles widths;
  int64_t count;
};

// The Winograd domain: a plane, which is a (rows, columns) matrix, for each of the 36 points of a tile. A spare cache
// line after each plane, and after rows of a multiple of 512 bytes, keeps them out of each other's cache sets.
struct Planes {
  static constexpr int64_t line = 16;

  Planes(int64_t rows, int64_t columns)
      : pitch(columns + (columns % (8 * line) == 0 ? line : 0)),
        size(round_up(rows * pitch, 2 * line) + line),
        values(points * size) {}
  float* operator[](int64_t point) const { return values.data() + point * size; }

  int64_t pitch;
  int64_t size;
  Scratch<float> values;
};

std::vector<int64_t> multiples(int64_t count, int64_t step) {
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i * step;
  return values;
}

// The tiles that one thread transforms and multiplies together, with their planes on the input side (`in`) and the
// output side (`out`). Each tile is one row of every plane. A row of `in` holds the channels for each tap of the depth,
// side by side.
class TileBlock {
 public:
  TileBlock(const Tiling& tiling, int64_t capacity, int64_t columns)
      : tap_pitch(round_up(tiling.in_channels, simd().lanes)),
        in(capacity, tiling.depth.kernel * tap_pitch),
        out(capacity, round_up(columns, simd().lanes)),
        in_rows(multiples(capacity, in.pitch)),
        out_rows(multiples(capacity, out.pitch)),
        tiling_(tiling),
        row_inputs_(tiling.depth.kernel),
        zeros_(std::max(tiling.in_channels, columns)),
        sink_(zeros_.size()) {}

  int64_t size() const { return std::ssize(outputs_); }
  void clear() {
    inputs_.clear();
    outputs_.clear();
  }

  // Selects the tile row that `add_tile` takes tiles from. Returns the offsets of its input rows for each tap of the
  // depth, which the caller may mask.
  std::span<WinogradTile> open_tile_row(int64_t tile_row) {
    for (int64_t tap = 0; tap < tiling_.depth.kernel; ++tap) row_inputs_[tap] = tiling_.input_rows(tile_row, tap);
    row_outputs_ = tiling_.output_rows(tile_row);
    return row_inputs_;
  }
  void add_tile(int64_t tile_column) {
    for (int64_t tap = 0; tap < tiling_.depth.kernel; ++tap) {
      WinogradTile& tile = inputs_.emplace_back(row_inputs_[tap]);
      tile.columns = tiling_.widths.inputs[tile_column].data();
      tile.slot = size() * in.pitch + tap * tap_pitch;
    }
    row_outputs_.columns = tiling_.widths.outputs[tile_column].data();
    row_outputs_.slot = size() * out.pitch;
    outputs_.push_back(row_outputs_);
  }
  void assign_tiles(int64_t first, int64_t last) {
    clear();
    for (int64_t tile = first; tile < last; ++tile) {
      int64_t tile_row = tile;
      const int64_t tile_column = unravel(tile_row, tiling_.widths.count());
      if (tile_column == 0 || tile == first) open_tile_row(tile_row);
      add_tile(tile_column);
    }
  }

  void inputs_to_winograd(const float* image) {
    kernel_set().convolution.winograd_input.to_winograd(in[0], image, inputs(zeros_));
  }
  void inputs_from_winograd(float* image) {
    kernel_set().convolution.winograd_input.from_winograd(image, in[0], inputs(sink_), /*bias=*/nullptr);
  }
  void outputs_to_winograd(const float* image, int64_t columns) {
    kernel_set().convolution.winograd_output.to_winograd(out[0], image, outputs(zeros_, columns));
  }
  void outputs_from_winograd(float* image, int64_t columns, const float* bias) {
    kernel_set().convolution.winograd_output.from_winograd(image, out[0], outputs(sink_, columns), bias);
  }

  const int64_t tap_pitch;
  const Planes in;
  const Planes out;
  const std::vector<int64_t> in_rows;
  const std::vector<int64_t> out_rows;

 private:
  WinogradTiles<float> inputs(std::vector<float>& outside) const {
    return {.first = inputs_.data(),
            .count = std::ssize(inputs_),
            .channels = tiling_.in_channels,
            .plane_size = in.size,
            .outside = outside.data()};
  }
  WinogradTiles<float> outputs(std::vector<float>& outside, int64_t columns) const {
    return {.first = outputs_.data(),
            .count = size(),
            .channels = columns,
            .plane_size = out.size,
            .outside = outside.data()};
  }

  const Tiling& tiling_;
  std::vector<WinogradTile> row_inputs_;
  WinogradTile row_outputs_{};
  std::vector<WinogradTile> inputs_;
  std::vector<WinogradTile> outputs_;
  std::vector<float> zeros_;
  std::vector<float> sink_;
};

// Presents a 3x3 filter, whose taps lie `step` apart, as a tile for the weight transform.
struct FilterTile {
  explicit FilterTile(int64_t step) : columns{0, step, 2 * step} {}
  WinogradTile at(int64_t offset, int64_t slot) const {
    return {.rows = {offset, offset + 3 * columns[1], offset + 6 * columns[1]}, .columns = columns, .slot = slot};
  }

  int64_t columns[3];
};

// G g G^T for every filter. Each plane is the packed weights of one point's Gemm, whose taps are those of the depth.
struct TransformedWeights {
  TransformedWeights(const Array& weight, const Convolution& conv, Pass pass)
      : panel_size(conv.window.axes[0].kernel * k_channels(conv, pass) * simd().panel_width),
        panels(ceil_div(n_channels(conv, pass), simd().panel_width)),
        planes(1, panels * panel_size) {
    const PackedWeights<float> packed(weight, conv, pass);
    const int64_t tap_size = panel_size / conv.window.axes[0].kernel;
    const FilterTile filter(tap_size);
    parallel_for(panels * conv.window.axes[0].kernel, points * tap_size, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        const WinogradTile tile = filter.at(part * 9 * tap_size, part * tap_size);
        kernel_set().convolution.winograd_weight.to_winograd(
            planes[0], packed.group(0), {.first = &tile, .count = 1, .channels = tap_size, .plane_size = planes.size});
      }
    });
  }

  int64_t panel_size;
  int64_t panels;
  Planes planes;
};

}  // namespace

bool suits_winograd(const Convolution& conv, DType dtype) {
  constexpr int64_t least_channels = 16;
  const WindowAxis& height = conv.window.axes[1];
  const WindowAxis& width = conv.window.axes[2];
  const auto fits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1; };
  if (dtype != DType::Float32 || !fits(height) || !fits(width) || conv.groups != 1 || conv.fill != 0 ||
      std::min(conv.window.channels, conv.out_channels) < least_channels) {
    return false;
  }
  // Compares multiplications with the direct sum's nine for each pixel. Transforming a tile costs about a quarter as
  // much as its products, and transforming the weights as much as the products of eight tiles.
  const int64_t slices = conv.window.batch * conv.window.axes[0].out;
  const int64_t tiles = slices * tiles_along(height) * tiles_along(width);
  return points * (tiles + tiles / 4 + 8) < 9 * slices * height.out * width.out;
}

// For each block of tiles: B^T d B of the inputs, 36 GEMMs with the transformed weights, and A^T m A of the results m.
void winograd_forward(const Array& out, const Array& in, const Array& weight, const Array& bias,
                      const Convolution& conv) {
  const Tiling tiling(conv);
  // With few tiles, each thread gets at most one block. It then transforms the weights for itself, a panel at a time,
  // which costs less than fetching them all from another core's cache.
  constexpr int64_t least_own_block = 24;
  constexpr int64_t most_own_block = 64;
  const int64_t threads = get_num_threads();
  const bool shares_weights = tiling.count > threads * most_own_block;
  const int64_t capacity =
      shares_weights ? tiling.block_size()
                     : ceil_div(tiling.count, std::clamp<int64_t>(tiling.count / least_own_block, 1, threads));
  const int64_t blocks = ceil_div(tiling.count, capacity);
  const int64_t slice_channels = slice_width<float>(tiling.out_channels, blocks);
  const int64_t part_channels = shares_weights ? slice_channels : simd().panel_width;
  std::optional<TransformedWeights> shared;
  if (shares_weights) shared.emplace(weight, conv, Pass::Forward);

  parallel_for(ceil_div(tiling.out_channels, slice_channels) * blocks, capacity * tiling.tile_cost(),
               [&](int64_t first, int64_t last) {
                 TileBlock block(tiling, capacity, part_channels);
                 std::vector<Tap> taps(tiling.depth.kernel);
                 for (int64_t tap = 0; tap < std::ssize(taps); ++tap) taps[tap] = {tap * block.tap_pitch, tap};
                 const auto multiply_and_store = [&](const TransformedWeights& weights, int64_t panel, int64_t column,
                                                     int64_t columns) {
                   for (int64_t point = 0; point < points; ++point) {
                     simd().gemm({.rows = {.sources = block.in_rows.data(),
                                           .targets = block.out_rows.data(),
                                           .count = block.size(),
                                           .taps = taps.data(),
                                           .tap_count = std::ssize(taps)},
                                  .a = block.in[point],
                                  .k_per_tap = tiling.in_channels,
                                  .a_step = 1,
                                  .b = weights.planes[point] + panel * weights.panel_size,
                                  .panel_size = weights.panel_size,
                                  .n = round_up(columns, simd().lanes),
                                  .c = block.out[point]});
                   }
                   block.outputs_from_winograd(out.data<float>() + column, columns,
                                               bias.defined() ? bias.data<float>() + column : nullptr);
                 };
                 for (int64_t task = first; task < last; ++task) {
                   block.assign_tiles(task % blocks * capacity, std::min((task % blocks + 1) * capacity, tiling.count));
                   block.inputs_to_winograd(in.data<float>());
                   const int64_t end = std::min((task / blocks + 1) * slice_channels, tiling.out_channels);
                   for (int64_t column = task / blocks * slice_channels; column < end; column += part_channels) {
                     const int64_t columns = std::min(part_channels, end - column);
                     if (shared) {
                       multiply_and_store(*shared, column / simd().panel_width, column, columns);
                     } else {
                       const WeightSlice own(weight, conv, 0, column, columns);
                       multiply_and_store(TransformedWeights(own.weight, own.conv, Pass::Forward), 0, column, columns);
                     }
                   }
                 }
               });
}

// For each block of tiles: A y A^T of the output's gradient y, 36 GEMMs that sum over the output channels, and B m B^T
// of the results m, added to the input's gradient.
//
// Input tiles overlap, so threads cannot simply share them out. Each thread owns a range of the result instead, runs
// every tile row that adds to that range, and masks the pixel rows outside it. An element gets its terms in the order
// of the tiles, so the result does not depend on where the ranges end.
void winograd_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv) {
  const Tiling tiling(conv);
  const TransformedWeights weights(weight, conv, Pass::InputGrad);
  const int64_t batch = conv.window.batch;
  const int64_t image_size = out.numel() / batch;
  const int64_t image_tile_rows = tiling.depth.out * tiling.heights.count();
  const int64_t threads = get_num_threads();
  const bool whole_images = batch >= 4 * threads;
  const int64_t unit = whole_images ? image_size : tiling.input_line;
  const int64_t units = out.numel() / unit;
  const int64_t wanted_parts =
      whole_images ? threads * ceil_div(tiling.count, 8 * threads * tiling.block_size()) : threads;
  const int64_t parts = std::min(wanted_parts, units);

  parallel_for(parts, tiling.count / parts * tiling.tile_cost(), [&](int64_t first, int64_t last) {
    const int64_t begin = units * first / parts * unit;
    const int64_t end = units * last / parts * unit;
    TileBlock block(tiling, tiling.block_size(), tiling.out_channels);
    const auto flush = [&] {
      block.outputs_to_winograd(grad.data<float>(), tiling.out_channels);
      for (int64_t point = 0; point < points; ++point) {
        for (Tap tap{0, 0}; tap.index < tiling.depth.kernel; ++tap.index) {
          simd().gemm({.rows = {.sources = block.out_rows.data(),
                                .targets = block.in_rows.data(),
                                .count = block.size(),
                                .taps = &tap,
                                .tap_count = 1},
                       .a = block.out[point],
                       .k_per_tap = tiling.out_channels,
                       .a_step = 1,
                       .b = weights.planes[point],
                       .panel_size = weights.panel_size,
                       .n = block.tap_pitch,
                       .c = block.in[point] + tap.index * block.tap_pitch});
        }
      }
      block.inputs_from_winograd(out.data<float>());
      block.clear();
    };

    for (int64_t image = begin / image_size; image * image_size < end; ++image) {
      std::fill(out.data<float>() + std::max(begin, image * image_size),
                out.data<float>() + std::min(end, (image + 1) * image_size), 0.0F);
      for (int64_t tile_row = image * image_tile_rows; tile_row < (image + 1) * image_tile_rows; ++tile_row) {
        bool owned = false;
        for (WinogradTile& tile : block.open_tile_row(tile_row)) {
          for (int64_t& row : tile.rows) {
            if (row < begin || row >= end) row = outside_image;
            owned |= row != outside_image;
          }
        }
        for (int64_t tile_column = 0; owned && tile_column < tiling.widths.count(); ++tile_column) {
          block.add_tile(tile_column);
          if (block.size() == tiling.block_size()) flush();
        }
      }
    }
    if (block.size() > 0) flush();
  });
}

// 36 GEMMs whose K is the tiles: B^T d B of the inputs, as (input channels, tiles), times A y A^T of the output's
// gradient, as (tiles, output channels). G^T m G then turns the sums m into 3x3 filters. The split of K into chunks and
// blocks depends on the shape alone, so the result does not depend on the number of threads.
void winograd_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) {
  constexpr int64_t most_chunks = 32;
  constexpr int64_t most_partial_sums = 1 << 21;
  constexpr int64_t capacity = 32;
  constexpr int64_t least_chunk_blocks = 4;
  constexpr int64_t widest_slice = 64;
  const Tiling tiling(conv);
  const int64_t blocks = ceil_div(tiling.count, capacity);
  const int64_t chunks =
      std::clamp<int64_t>(std::min(blocks / least_chunk_blocks, most_partial_sums / out.numel()), 1, most_chunks);
  const int64_t slice_channels = std::min(slice_width<float>(tiling.out_channels, chunks), widest_slice);
  const int64_t slices = ceil_div(tiling.out_channels, slice_channels);
  const int64_t rows = tiling.depth.kernel * tiling.in_channels;
  const Scratch<float> sums(chunks * out.numel());

  parallel_for(chunks * slices, tiling.count / chunks * tiling.tile_cost() / slices, [&](int64_t first, int64_t last) {
    TileBlock block(tiling, capacity, slice_channels);
    const Planes totals(rows, slice_channels);
    const FilterTile filter(tiling.in_channels * tiling.out_channels);
    const std::vector<int64_t> targets = multiples(rows, totals.pitch);
    std::vector<int64_t> sources(rows);
    std::vector<WinogradTile> filters(rows);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t tap = row / tiling.in_channels;
      const int64_t input = row % tiling.in_channels;
      sources[row] = tap * block.tap_pitch + input;
      filters[row] = filter.at((tap * 9 * tiling.in_channels + input) * tiling.out_channels, targets[row]);
    }

    for (int64_t task = first; task < last; ++task) {
      const int64_t chunk = task / slices;
      const int64_t column = task % slices * slice_channels;
      const int64_t columns = std::min(slice_channels, tiling.out_channels - column);
      const int64_t first_block = blocks * chunk / chunks;
      for (int64_t index = first_block; index < blocks * (chunk + 1) / chunks; ++index) {
        block.assign_tiles(index * capacity, std::min((index + 1) * capacity, tiling.count));
        block.inputs_to_winograd(in.data<float>());
        block.outputs_to_winograd(grad.data<float>() + column, columns);
        const Tap only_tap{0, 0};
        for (int64_t point = 0; point < points; ++point) {
          simd().gemm({.rows = {.sources = sources.data(),
                                .targets = targets.data(),
                                .count = rows,
                                .taps = &only_tap,
                                .tap_count = 1},
                       .a = block.in[point],
                       .k_per_tap = block.size(),
                       .a_step = block.in.pitch,
                       .b = block.out[point],
                       .b_step = block.out.pitch,
                       .panel_size = simd().panel_width,
                       .n = round_up(columns, simd().lanes),
                       .c = totals[point],
                       .accumulate = index > first_block});
        }
      }
      kernel_set().convolution.winograd_weight.from_winograd(
          sums.data() + chunk * out.numel() + column, totals[0],
          {.first = filters.data(), .count = rows, .channels = columns, .plane_size = totals.size}, /*bias=*/nullptr);
    }
  });
  reduce_partial_sums(out.data<float>(), sums.data(), chunks, conv);
}

}  // namespace hem::detail::cpu

// Winograd's minimal filtering, for float32. F(4x4, 3x3) makes a 4x4 tile of outputs in 36 multiplications instead of
// 144; simd/winograd.hpp has the formula. Summed over the channels, each of those products becomes a GEMM: (tiles,
// input channels) times (input channels, output channels). Both gradients are the transposes of those steps. Tiles find
// their pixels through the padding map, so every padding mode costs the same.

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/convolution/winograd_tiling.hpp"

namespace hem::detail::cpu {
namespace {

const RealKernels<float>& simd() { return kernels<float>(); }

// The Winograd domain: a plane, which is a (rows, columns) matrix, for each point of a tile.
struct Planes {
  Planes(int64_t points, int64_t row_count, int64_t columns)
      : pitch(unaliased_pitch<float>(columns)),
        size(plane_size_for(row_count * pitch)),
        values(points * size),
        rows(row_count) {
    for (int64_t row = 0; row < row_count; ++row) rows[row] = row * pitch;
  }
  float* operator[](int64_t point) const { return values.data() + point * size; }

  int64_t pitch;
  int64_t size;
  Scratch<float> values;
  Table<int64_t> rows;  // their offsets in a plane
};

// The tiles that one thread transforms and multiplies together, with their planes on the input side (`in`) and the
// output side (`out`), for some channels of each. A tile is one row of every plane. A row of `in` holds the channels
// for each part of the filter, side by side.
class TileBlock {
 public:
  TileBlock(const Plan& plan, const Tiling& tiling, int64_t inputs, int64_t outputs)
      : part_pitch(round_up(inputs, simd().lanes)),
        in(tiling.points(), plan.block_rows, tiling.parts * part_pitch),
        out(tiling.points(), plan.block_rows, outputs),
        tiling_(tiling),
        transforms_(tiling.transforms()),
        row_inputs_(tiling.parts / tiling.width_parts()),
        fill_(inputs, static_cast<float>(plan.conv.fill)),
        zeros_(outputs, 0.0F),
        sink_(std::max(inputs, outputs), 0.0F) {
    inputs_.reserve(plan.block_rows * tiling.parts);
    outputs_.reserve(plan.block_rows);
  }

  int64_t size() const { return std::ssize(outputs_); }
  void clear() {
    inputs_.clear();
    outputs_.clear();
  }

  // Selects the tile row that `add_tile` takes tiles from. Returns the rows of the input that its parts read, which the
  // caller may mask.
  std::span<WinogradTile> open_tile_row(int64_t tile_row) {
    tiling_.list_inputs(tile_row, row_inputs_);
    row_outputs_ = tiling_.outputs(tile_row);
    return row_inputs_;
  }
  void add_tile(int64_t tile_column) {
    int64_t slot = size() * in.pitch;
    for (const WinogradTile& rows : row_inputs_) {
      for (int64_t part = 0; part < tiling_.width_parts(); ++part, slot += part_pitch) {
        WinogradTile& tile = inputs_.emplace_back(rows);
        tile.columns = tiling_.input_columns(tile_column)[part].data();
        tile.slot = slot;
      }
    }
    WinogradTile& tile = outputs_.emplace_back(row_outputs_);
    tile.columns = tiling_.output_columns(tile_column).data();
    tile.slot = (size() - 1) * out.pitch;
  }
  void assign_tiles(int64_t first, int64_t last) {
    clear();
    int64_t tile_row = first;
    for (int64_t column = unravel(tile_row, tiling_.row_tiles()); size() < last - first; column = 0) {
      open_tile_row(tile_row++);
      for (; column < tiling_.row_tiles() && size() < last - first; ++column) add_tile(column);
    }
  }

  // Each of these takes a pointer to the first of its channels.
  void inputs_to_winograd(const float* image, int64_t channels) {
    transforms_.input.to_winograd(in[0], image, {inputs_.data(), std::ssize(inputs_), channels, in.size, fill_.data()});
  }
  void inputs_from_winograd(float* image, int64_t channels) {
    transforms_.input.from_winograd(
        image, in[0], {inputs_.data(), std::ssize(inputs_), channels, in.size, sink_.data()}, /*bias=*/nullptr);
  }
  void outputs_to_winograd(const float* image, int64_t channels) {
    transforms_.output.to_winograd(out[0], image, {outputs_.data(), size(), channels, out.size, zeros_.data()});
  }
  void outputs_from_winograd(float* image, int64_t channels, const float* bias, const Finish<float>& finish) {
    transforms_.output.from_winograd(image, out[0], {outputs_.data(), size(), channels, out.size, sink_.data(), finish},
                                     bias);
  }

  // The offsets of the tiles' outputs, with each row of pixels in one run.
  void list_outputs(Table<int64_t>& offsets) const {
    offsets.clear();
    for (int row = 0; row < tiling_.axes[1].form.outputs; ++row) {
      for (const WinogradTile& tile : outputs_) {
        for (int column = 0; column < tiling_.axes[2].form.outputs; ++column) {
          if (const int64_t offset = tile.rows[row] + tile.columns[column]; offset >= 0) offsets.push_back(offset);
        }
      }
    }
  }

  const int64_t part_pitch;
  const Planes in;
  const Planes out;

 private:
  const Tiling& tiling_;
  const WinogradTransforms& transforms_;
  Table<WinogradTile> row_inputs_;
  WinogradTile row_outputs_{};
  Table<WinogradTile> inputs_;
  Table<WinogradTile> outputs_;
  Table<float> fill_;
  Table<float> zeros_;
  Table<float> sink_;
};

}  // namespace

// For each block of tiles: B^T d B of the inputs, the GEMMs with the transformed weights, and A^T m A of the results m.
void winograd_forward(const Run<float>& run) {
  const Plan& plan = run.plan;
  const Tiling tiling(plan);
  const int64_t weight_plane = winograd_slab_size(plan) / tiling.points();
  const int64_t blocks = ceil_div(tiling.tiles, plan.block_rows);
  const PanelTasks tasks(plan, blocks);
  EpilogueRun<float> epilogue = run.epilogue;
  const Finish<float> finish = epilogue.take_finish(/*with_residual=*/false);
  const PartMoments<float> moments = epilogue.moments(blocks);
  parallel_for(tasks.count(), tasks.cost(), [&](int64_t first, int64_t last) {
    SlabReader<float> slabs(plan, run.weights);
    TileBlock block(plan, tiling, plan.k_channels(), plan.panel_width);
    Table<Tap> parts(tiling.parts);
    for (int64_t part = 0; part < tiling.parts; ++part) parts[part] = {part * block.part_pitch, part};
    Table<int64_t> pixels;
    for (int64_t index = first; index < last; ++index) {
      const PanelTask task = tasks[index];
      block.assign_tiles(task.block * plan.block_rows, std::min((task.block + 1) * plan.block_rows, tiling.tiles));
      const int64_t first_tile = task.block * plan.block_rows;
      const int64_t slab_products =
          tiling.points() * block.size() * tiling.parts * plan.slab_channels * plan.panel_width;
      Prefetcher prefetcher =
          prefetching({tiling.output_region(run.out, plan.conv.out_channels, first_tile, block.size()),
                       tiling.input_region(run.in, plan.conv.window.channels, first_tile + block.size(), block.size())},
                      slab_products * (task.last - task.first));
      for (int64_t number = task.first; number < task.last; ++number) {
        const Panel panel(plan, number);
        if (number == task.first || panel.first == 0)
          block.inputs_to_winograd(run.in + panel.group * plan.k_channels(), plan.k_channels());
        for (int64_t slab_index = 0; slab_index < plan.panel_slabs(); ++slab_index) {
          const Slab<float> slab = slabs.read(panel, slab_index, task.last);
          if (!run.weights.slabs.defined())
            prefetcher = prefetching({slabs.weights_after(panel, slab_index)}, slab_products);
          for (int64_t point = 0; point < tiling.points(); ++point) {
            simd().gemm(
                {.rows = {block.in.rows.data(), block.out.rows.data(), block.size(), parts.data(), tiling.parts},
                 .a = block.in[point] + slab.first_channel,
                 .k_per_tap = slab.channels,
                 .a_step = 1,
                 .b = slab.values + point * weight_plane,
                 .panel_width = plan.panel_width,
                 .n = round_up(panel.columns, simd().lanes),
                 .c = block.out[point],
                 .accumulate = slab_index > 0,
                 .prefetcher = &prefetcher,
                 .next_b = plan.streams_weights && point + 1 < tiling.points()
                               ? slab.values + (point + 1) * weight_plane
                               : slab.next});
          }
        }
        block.outputs_from_winograd(run.out + panel.channel, panel.columns, epilogue.bias(panel.channel), finish);
      }
      if (!epilogue.has_work() && !moments.is_wanted()) continue;
      block.list_outputs(pixels);
      epilogue.finish(pixels, task.first_channel, task.last_channel);
      moments.measure(task.block, 0, pixels, task.first_channel, task.last_channel);
    }
  });
  moments.combine();
}

// For each block of tiles: A y A^T of the output's gradient y, GEMMs that sum over the output channels, and B m B^T of
// the results m, added to the input's gradient.
//
// Input tiles overlap, so threads cannot simply share them out. Each task owns a range of the result instead, runs
// every tile row that adds to that range, and masks the pixel rows outside it. An element gets its terms in the order
// of the tiles, so the result does not depend on where the ranges end.
void winograd_input_grad(const Run<float>& run) {
  const Plan& plan = run.plan;
  const Window& window = plan.conv.window;
  const Tiling tiling(plan);
  const int64_t weight_plane = winograd_slab_size(plan) / tiling.points();
  const int64_t image_size = window.input_pixels() * window.channels;
  const int64_t image_tile_rows = tiling.tiles / tiling.row_tiles() / window.batch;
  const int64_t threads = get_num_threads();
  const bool whole_images = window.batch >= 4 * threads || window.batch % threads == 0;
  const int64_t unit = whole_images ? image_size : window.axes[2].map.size * window.channels;
  const int64_t units = window.batch * image_size / unit;
  // A range ends in a block that is not full, so each has several blocks if the threads allow.
  const int64_t blocks = ceil_div(tiling.tiles, plan.block_rows);
  const int64_t ranges = std::min({whole_images ? round_up(ceil_div(blocks, 4), threads) : threads, blocks, units});
  const PanelTasks tasks(plan, ranges);

  parallel_for(tasks.count(), tasks.cost(), [&](int64_t first, int64_t last) {
    SlabReader<float> slabs(plan, run.weights);
    TileBlock block(plan, tiling, plan.panel_width, plan.k_channels());
    const auto flush = [&](const PanelTask& task, int64_t end_tile) {
      const int64_t slab_products =
          tiling.points() * block.size() * tiling.parts * plan.slab_channels * plan.panel_width;
      Prefetcher prefetcher =
          prefetching({tiling.input_region(run.out, window.channels, end_tile - block.size(), block.size()),
                       tiling.output_region(run.in, plan.conv.out_channels, end_tile, block.size())},
                      slab_products * (task.last - task.first));
      for (int64_t number = task.first; number < task.last; ++number) {
        const Panel panel(plan, number);
        if (number == task.first || panel.first == 0)
          block.outputs_to_winograd(run.in + panel.group * plan.k_channels(), plan.k_channels());
        for (int64_t slab_index = 0; slab_index < plan.panel_slabs(); ++slab_index) {
          const Slab<float> slab = slabs.read(panel, slab_index, task.last);
          if (!run.weights.slabs.defined())
            prefetcher = prefetching({slabs.weights_after(panel, slab_index)}, slab_products);
          for (int64_t point = 0; point < tiling.points(); ++point) {
            for (Tap part{0, 0}; part.index < tiling.parts; ++part.index) {
              simd().gemm({.rows = {block.out.rows.data(), block.in.rows.data(), block.size(), &part, 1},
                           .a = block.out[point] + slab.first_channel,
                           .k_per_tap = slab.channels,
                           .a_step = 1,
                           .b = slab.values + point * weight_plane,
                           .panel_width = plan.panel_width,
                           .n = round_up(panel.columns, simd().lanes),
                           .c = block.in[point] + part.index * block.part_pitch,
                           .accumulate = slab_index > 0,
                           .prefetcher = &prefetcher});
            }
          }
        }
        block.inputs_from_winograd(run.out + panel.channel, panel.columns);
      }
      block.clear();
    };

    for (int64_t index = first; index < last; ++index) {
      const PanelTask task = tasks[index];
      const int64_t begin = units * task.block / ranges * unit;
      const int64_t end = units * (task.block + 1) / ranges * unit;
      for (int64_t image = begin / image_size; image * image_size < end; ++image) {
        const int64_t start = std::max(begin, image * image_size);
        run.epilogue.start(start, (std::min(end, (image + 1) * image_size) - start) / window.channels,
                           task.first_channel, task.last_channel);
        for (int64_t tile_row = image * image_tile_rows; tile_row < (image + 1) * image_tile_rows; ++tile_row) {
          bool owned = false;
          for (WinogradTile& tile : block.open_tile_row(tile_row)) {
            for (int64_t& row : std::span(tile.rows, tiling.axes[1].form.points())) {
              if (row < begin || row >= end) row = outside_image;
              owned |= row != outside_image;
            }
          }
          for (int64_t tile_column = 0; owned && tile_column < tiling.row_tiles(); ++tile_column) {
            block.add_tile(tile_column);
            if (block.size() == plan.block_rows) flush(task, tile_row * tiling.row_tiles() + tile_column + 1);
          }
        }
      }
      if (block.size() > 0) flush(task, tiling.tiles * (task.block + 1) / ranges);
      run.epilogue.finish(begin, (end - begin) / window.channels, task.first_channel, task.last_channel);
    }
  });
}

// GEMMs whose K is a block of tiles: B^T d B of the inputs, as (input channels, tiles), times A y A^T of the output's
// gradient, as (tiles, output channels). G^T m G turns a few rows of the products m at a time into filters.
void winograd_weight_grad(const WeightGradRun<float>& run) {
  constexpr int64_t band = 48;
  const Plan& plan = run.plan;
  const Tiling tiling(plan);
  const int64_t taps = plan.conv.window.taps();
  sum_weight_grad<float>(
      run.out, plan, ceil_div(tiling.tiles, plan.block_rows), [&](const WeightBlock<float>& weights) {
        TileBlock block(plan, tiling, weights.inputs, weights.outputs);
        const int64_t rows = tiling.parts * weights.inputs;
        const Planes products(tiling.points(), std::min(band, rows), plan.panel_width);
        const FilterTiles filter(tiling, weights.pitch);
        Table<float> sink(plan.panel_width, 0.0F);
        Table<int64_t> sources(rows);
        Table<WinogradTile> filters(rows);
        for (int64_t part = 0, row = 0; part < tiling.parts; ++part) {
          for (int64_t input = 0; input < weights.inputs; ++input, ++row) {
            sources[row] = part * block.part_pitch + input;
            filters[row] = filter.at(part, input * taps * weights.pitch, row % band * products.pitch);
          }
        }

        const Tap only_tap{0, 0};
        for (int64_t index = weights.first_part; index < weights.last_part; ++index) {
          block.assign_tiles(index * plan.block_rows, std::min((index + 1) * plan.block_rows, tiling.tiles));
          block.inputs_to_winograd(run.in + weights.first_input, weights.inputs);
          block.outputs_to_winograd(run.grad + weights.first_output, weights.outputs);
          const int64_t next_tile = (index + 1) * plan.block_rows;
          Prefetcher prefetcher = prefetching(
              {tiling.input_region(run.in + weights.first_input, weights.inputs, next_tile, block.size()),
               tiling.output_region(run.grad + weights.first_output, weights.outputs, next_tile, block.size())},
              tiling.points() * block.size() * rows * weights.outputs);
          for (int64_t column = 0; column < weights.outputs; column += plan.panel_width) {
            const int64_t columns = round_up(std::min(plan.panel_width, weights.outputs - column), simd().lanes);
            for (int64_t row = 0; row < rows; row += band) {
              const int64_t count = std::min(band, rows - row);
              for (int64_t point = 0; point < tiling.points(); ++point) {
                simd().gemm({.rows = {sources.data() + row, products.rows.data(), count, &only_tap, 1},
                             .a = block.in[point],
                             .k_per_tap = block.size(),
                             .a_step = block.in.pitch,
                             .b = block.out[point] + column,
                             .panel_width = plan.panel_width,
                             .b_step = block.out.pitch,
                             .n = columns,
                             .c = products[point],
                             .prefetcher = &prefetcher});
              }
              tiling.transforms().weight.from_winograd(
                  weights.sums + column, products[0],
                  {filters.data() + row, count, columns, products.size, sink.data()}, /*bias=*/nullptr);
            }
          }
        }
      });
}

}  // namespace hem::detail::cpu

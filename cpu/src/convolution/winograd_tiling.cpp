#include "cpu/src/convolution/winograd_tiling.hpp"

#include <algorithm>

namespace hem::detail::cpu {
namespace {

// `index(i)` times `step`, for the first `count` slots.
template <class Index>
TileOffsets offsets_of(int64_t count, int64_t step, const Index& index) {
  TileOffsets offsets{};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t found = index(i);
    offsets[i] = found < 0 ? outside_image : found * step;
  }
  return offsets;
}

WinogradTile tile_of(int64_t start, const TileOffsets& rows) {
  WinogradTile tile{};
  for (int i = 0; i < most_winograd_points; ++i) tile.rows[i] = start + rows[i];
  return tile;
}

}  // namespace

int64_t TiledAxis::tiles() const {
  const int64_t period = form.outputs * spacing();
  return window.out / period * spacing() + std::min(window.out % period, spacing());
}

// The parts take the phases of the stride in turn, and a stretch of `form.taps` strides at a time.
int64_t TiledAxis::parts() const {
  if (form.taps == 1) return window.kernel;
  const int64_t stretch = form.taps * window.stride;
  return window.kernel / stretch * window.stride + std::min(window.kernel % stretch, window.stride);
}

int64_t TiledAxis::tap(int64_t part, int64_t i) const {
  const int64_t tap = (part / window.stride * form.taps + i) * window.stride + part % window.stride;
  return tap < window.kernel ? tap : -1;
}

int64_t TiledAxis::first_output(int64_t tile) const {
  return spacing() == 1 ? tile * form.outputs : tile / spacing() * form.outputs * spacing() + tile % spacing();
}

TileShape::TileShape(const Convolution& conv, const Method& method)
    : method(method),
      axes{{conv.window.axes[0], {}},
           {conv.window.axes[1], method.square ? winograd_forms[method.form] : WinogradForm{}},
           {conv.window.axes[2], winograd_forms[method.form]}},
      tiles(conv.window.batch * axes[0].tiles() * axes[1].tiles() * axes[2].tiles()),
      parts(axes[0].parts() * axes[1].parts() * axes[2].parts()) {}

const WinogradTransforms& TileShape::transforms() const {
  const WinogradKernels& all = kernel_set().winograd;
  return (method.square ? all.squares : all.rows)[method.form];
}

FilterTiles::FilterTiles(const TileShape& shape, int64_t step) {
  const auto& [depth, height, width] = shape.axes;
  const auto taps_of = [](const TiledAxis& axis, int64_t part, int64_t distance) {
    return offsets_of(axis.form.taps, distance, [&](int64_t i) { return axis.tap(part, i); });
  };
  for (int64_t w = 0; w < width.parts(); ++w) columns_.push_back(taps_of(width, w, step));
  const int64_t row_step = width.window.kernel * step;
  for (int64_t d = 0; d < depth.parts(); ++d) {
    for (int64_t h = 0; h < height.parts(); ++h) {
      WinogradTile tile = tile_of(d * height.window.kernel * row_step, taps_of(height, h, row_step));
      for (const TileOffsets& columns : columns_) {
        tile.columns = columns.data();
        tiles_.push_back(tile);
      }
    }
  }
}

WinogradTile FilterTiles::at(int64_t part, int64_t offset, int64_t slot) const {
  WinogradTile tile = tiles_[part];
  for (int64_t& row : tile.rows) row += offset;
  tile.slot = slot;
  return tile;
}

int64_t winograd_slab_size(const Plan& plan) {
  const TileShape shape(plan.conv, plan.method);
  return shape.points() * plane_size_for(shape.parts * plan.slab_channels * plan.panel_width);
}

// All of a tap's values are the channels of one tile.
void transform_slab(float* planes, const Plan& plan, const float* plain, int64_t channels) {
  const TileShape shape(plan.conv, plan.method);
  const int64_t tap_size = channels * plan.panel_width;
  const FilterTiles filter(shape, tap_size);
  const bool has_spare_taps = shape.parts * shape.axes[1].form.taps * shape.axes[2].form.taps > plan.conv.window.taps();
  Table<float> zeros(has_spare_taps ? tap_size : 1, 0.0F);
  for (int64_t part = 0; part < shape.parts; ++part) {
    const WinogradTile tile = filter.at(part, 0, part * tap_size);
    shape.transforms().weight.to_winograd(
        planes, plain, {&tile, 1, tap_size, winograd_slab_size(plan) / shape.points(), zeros.data()});
  }
}

Tiling::Tiling(const Plan& plan)
    : TileShape(plan.conv, plan.method),
      input_side_{plan.conv.window.channels, plan.conv.window.batch * plan.conv.window.input_pixels()},
      output_side_{plan.conv.out_channels, plan.conv.window.batch * plan.conv.window.output_pixels()},
      row_tiles_(axes[2].tiles()),
      input_image_(plan.conv.window.channels),
      output_image_(plan.conv.out_channels) {
  for (int a = 2; a >= 0; --a) {
    const TiledAxis& axis = axes[a];
    parts_[a] = axis.parts();
    const int64_t count = axis.tiles();
    inputs_[a].reserve(count * parts_[a]);
    outputs_[a].reserve(count);
    const int64_t span = axis.window.span(axis.window.out), spacing = axis.spacing();
    for (int64_t tile = 0; tile < count; ++tile) {
      const int64_t first = axis.first_output(tile);
      outputs_[a].push_back(offsets_of(axis.form.outputs, output_image_, [&](int64_t i) {
        return first + i * spacing < axis.window.out ? first + i * spacing : -1;
      }));
      for (int64_t part = 0; part < parts_[a]; ++part) {
        const int64_t start = first * axis.window.stride + (part > 0 ? axis.tap(part, 0) * axis.window.dilation : 0);
        inputs_[a].push_back(offsets_of(axis.form.points(), input_image_, [&](int64_t i) {
          const int64_t padded = start + i * spacing * axis.window.stride;
          return padded < span ? axis.window.map.source(padded) : -1;
        }));
      }
    }
    if (count > 1) {
      const int64_t reach = std::clamp<int64_t>(axis.window.span(axis.form.outputs) - 1 - axis.window.map.before, 0,
                                                axis.window.map.size);
      input_side_.lead += reach * input_image_ / input_side_.channels;
      output_side_.lead += (axis.form.outputs - 1) * axis.spacing() * output_image_ / output_side_.channels;
    }
    input_image_ *= axis.window.map.size;
    output_image_ *= axis.window.out;
  }
}

Prefetcher::Region Tiling::region(const Side& side, const float* image, int64_t channels, int64_t first_tile,
                                  int64_t count) const {
  const double tile_pixels = static_cast<double>(side.pixels) / static_cast<double>(tiles);
  const auto pixel = [&](int64_t tile) {
    return std::min(static_cast<int64_t>(static_cast<double>(tile) * tile_pixels) + side.lead, side.pixels);
  };
  const int64_t first = pixel(first_tile);
  return region_of(image + first * side.channels, pixel(first_tile + count) - first, channels, side.channels);
}

void Tiling::list_inputs(int64_t tile_row, std::span<WinogradTile> of_parts) const {
  const int64_t height = unravel(tile_row, std::ssize(outputs_[1]));
  const int64_t depth = unravel(tile_row, std::ssize(outputs_[0]));
  auto next = of_parts.begin();
  for (int64_t d = 0; d < parts_[0]; ++d) {
    const int64_t slice = tile_row * input_image_ + inputs_[0][depth * parts_[0] + d][0];
    for (int64_t h = 0; h < parts_[1]; ++h) *next++ = tile_of(slice, inputs_[1][height * parts_[1] + h]);
  }
}

WinogradTile Tiling::outputs(int64_t tile_row) const {
  const int64_t height = unravel(tile_row, std::ssize(outputs_[1]));
  const int64_t depth = unravel(tile_row, std::ssize(outputs_[0]));
  return tile_of(tile_row * output_image_ + outputs_[0][depth][0], outputs_[1][height]);
}

}  // namespace hem::detail::cpu

#pragma once

// How Winograd's algorithm cuts up a convolution. The outputs are cut into tiles, and the filter into parts of as many
// taps as the form takes. The taps of a part lie one stride apart, so that it sees a dense convolution; a stride of 2
// turns a 4x4 filter into four parts of 2x2. The parts are summed along with the channels, in the GEMMs' K. An axis
// that the tiles do not cover has the trivial form, F(1, 1), in which each tap is a part.

#include <array>
#include <span>

#include "cpu/src/convolution/plan.hpp"
#include "cpu/src/prefetch.hpp"
#include "cpu/src/table.hpp"

namespace hem::detail::cpu {

// The offset of a pixel that is not in the image. It stays negative when the other axes' offsets are added to it.
inline constexpr int64_t outside_image = -(int64_t{1} << 61);

struct TiledAxis {
  // With dilation, a tile's pixels lie that far apart, and tiles interleave.
  int64_t spacing() const { return form.taps > 1 ? window.dilation : 1; }
  int64_t tiles() const;
  int64_t parts() const;
  // Negative where there is none.
  int64_t tap(int64_t part, int64_t i) const;
  int64_t first_output(int64_t tile) const;

  WindowAxis window;
  WinogradForm form;
};

// Tiles are numbered by image, depth, height and width, and so are the parts of the filter. A tile row is the tiles
// along the width that share the other three.
struct TileShape {
  TileShape(const Convolution& conv, const Method& method);

  int64_t points() const { return int64_t{axes[1].form.points()} * axes[2].form.points(); }
  const WinogradTransforms& transforms() const;

  Method method;
  TiledAxis axes[3];
  int64_t tiles;
  int64_t parts;
};

using TileOffsets = std::array<int64_t, winograd_column_slots>;

// The parts of the filter as tiles for the weight transform, where one tap is `step` from the next.
class FilterTiles {
 public:
  FilterTiles(const TileShape& shape, int64_t step);
  WinogradTile at(int64_t part, int64_t offset, int64_t slot) const;

 private:
  Table<TileOffsets> columns_;
  Table<WinogradTile> tiles_;
};

// The distance from one plane to the next, which keeps them out of each other's cache sets.
inline int64_t plane_size_for(int64_t values) { return round_up(values, 2 * max_lanes) + max_lanes; }

// A slab of Winograd's weights has a plane for each point, whose rows are (part, channel).
int64_t winograd_slab_size(const Plan& plan);
void transform_slab(float* planes, const Plan& plan, const float* plain, int64_t channels);

// The offsets of all tiles' pixels in the input and in the output.
class Tiling : public TileShape {
 public:
  explicit Tiling(const Plan& plan);

  int64_t row_tiles() const { return row_tiles_; }
  // For one tile row: the rows of the input for each part of the depth and height, and those of the output.
  void list_inputs(int64_t tile_row, std::span<WinogradTile> of_parts) const;
  WinogradTile outputs(int64_t tile_row) const;
  // The columns to go with those rows. The first gives an array, with an entry for each part of the width.
  const TileOffsets* input_columns(int64_t tile_column) const { return &inputs_[2][tile_column * parts_[2]]; }
  const TileOffsets& output_columns(int64_t tile_column) const { return outputs_[2][tile_column]; }
  int64_t width_parts() const { return parts_[2]; }

  // Roughly the pixels that `count` tiles are the first to reach. `image` points to the first of the channels.
  Prefetcher::Region input_region(const float* image, int64_t channels, int64_t first_tile, int64_t count) const {
    return region(input_side_, image, channels, first_tile, count);
  }
  Prefetcher::Region output_region(const float* image, int64_t channels, int64_t first_tile, int64_t count) const {
    return region(output_side_, image, channels, first_tile, count);
  }

 private:
  struct Side {
    int64_t channels;
    int64_t pixels;
    int64_t lead = 0;  // how far a tile's last pixel lies beyond its share of the pixels
  };
  Prefetcher::Region region(const Side& side, const float* image, int64_t channels, int64_t first_tile,
                            int64_t count) const;

  Side input_side_;
  Side output_side_;
  int64_t row_tiles_;
  int64_t parts_[3];
  int64_t input_image_;
  int64_t output_image_;
  Table<TileOffsets> inputs_[3];   // by tile, then by part
  Table<TileOffsets> outputs_[3];  // by tile
};

}  // namespace hem::detail::cpu

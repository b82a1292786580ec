#pragma once

// Image grids, heat maps and confusion matrices, in files that any browser shows.

#include <filesystem>
#include <hem/tensor.hpp>
#include <map>
#include <string>
#include <vector>

namespace example {

struct Tile {
  hem::Tensor image;  ///< (H, W), from 0 for black to 1 for white
  std::string caption;
  std::string warning = {};  ///< a second line, in red
};

void write_tiles(const std::filesystem::path& path, const std::vector<Tile>& tiles, int columns);

struct HeatMap {
  hem::Tensor picture;  ///< (3, H, W), from 0 to 1
  hem::Tensor heat;     ///< (1, H, W), from 0 to 1
  std::string caption;
  std::string warning = {};
};

/// Writes a PNG file of each picture with its heat beside it, and an index.html that shows them all.
void write_heat_maps(const std::filesystem::path& folder, const std::vector<HeatMap>& maps);

/// How often each (true class, predicted class) came up.
using Confusion = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;

void write_confusion(const std::filesystem::path& path, const Confusion& confusion,
                     const std::vector<std::string>& classes);

}  // namespace example

#pragma once

// Image grids and confusion matrices as SVG files, which any browser shows.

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

/// How often each (true class, predicted class) came up.
using Confusion = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;

void write_confusion(const std::filesystem::path& path, const Confusion& confusion,
                     const std::vector<std::string>& classes);

}  // namespace example

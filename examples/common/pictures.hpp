#pragma once

// Plots and image grids as SVG files, which any browser shows.

#include <filesystem>
#include <hem/tensor.hpp>
#include <map>
#include <string>
#include <vector>

namespace example {

struct Curve {
  std::string name;
  std::vector<double> x = {};
  std::vector<double> y = {};

  void add(double at, double value) {
    x.push_back(at);
    y.push_back(value);
  }
};

struct Plot {
  std::string title;
  std::string x_label;
  std::vector<Curve> curves;
};

/// One plot below the other.
void write_plots(const std::filesystem::path& path, const std::vector<Plot>& plots);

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

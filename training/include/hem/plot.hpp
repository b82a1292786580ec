#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace hem {

/// A line through points. Those that are not finite are left out.
struct Curve {
  std::string name;
  std::vector<double> x = {};
  std::vector<double> y = {};

  void add(double at, double value) {
    x.push_back(at);
    y.push_back(value);
  }
};

/// Curves on one pair of axes.
struct Plot {
  std::string title;
  std::string x_label;
  std::vector<Curve> curves = {};
};

/// Writes an SVG picture, with one plot below the other. If that fails, what was at the path stays whole.
void save_plots(const std::vector<Plot>& plots, const std::filesystem::path& path);

}  // namespace hem

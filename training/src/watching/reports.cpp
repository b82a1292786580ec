#include "training/src/watching/reports.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <hem/plot.hpp>

#include "io/src/file.hpp"

namespace hem::detail {
namespace {

std::string heading(const std::string& name) {
  if (name.find_first_of(",\"") == std::string::npos) return name;
  std::string quoted = "\"";
  for (const char letter : name) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

// The fewest digits that tell the value from its neighbours: among the floats, if it came from one.
std::string cell(double value) {
  if (std::isnan(value)) return "nan";
  char digits[32];
  const auto narrow = static_cast<float>(value);
  return {digits, (narrow == value ? std::to_chars(digits, std::end(digits), narrow)
                                   : std::to_chars(digits, std::end(digits), value))
                      .ptr};
}

// Neighbouring readings are averaged, down to about as many points as a plot can tell apart.
Curve smoothed(const std::string& name, const std::vector<Reading>& readings) {
  constexpr int64_t most_points = 150;
  const int64_t count = std::ssize(readings), points = std::min(count, most_points);
  Curve curve{name};
  for (int64_t point = 0; point < points; ++point) {
    double steps = 0, values = 0, finite = 0;
    for (int64_t index = point * count / points; index < (point + 1) * count / points; ++index) {
      if (!std::isfinite(readings[index].value)) continue;
      steps += static_cast<double>(readings[index].step);
      values += readings[index].value;
      ++finite;
    }
    if (finite > 0) curve.add(steps / finite, values / finite);
  }
  return curve;
}

}  // namespace

void save_table(const std::vector<Series>& metrics, const std::filesystem::path& path) {
  std::string table = "step";
  for (const Series& series : metrics) table += ',' + heading(series.name);
  table += '\n';
  constexpr int64_t none = INT64_MAX;
  std::vector<std::size_t> written(metrics.size());
  const auto next_step = [&](std::size_t column) {
    const std::vector<Reading>& readings = metrics[column].readings;
    return written[column] < readings.size() ? readings[written[column]].step : none;
  };
  while (true) {
    int64_t step = none;
    for (std::size_t column = 0; column < metrics.size(); ++column) step = std::min(step, next_step(column));
    if (step == none) break;
    table += std::to_string(step);
    for (std::size_t column = 0; column < metrics.size(); ++column) {
      table += ',';
      if (next_step(column) == step) table += cell(metrics[column].readings[written[column]++].value);
    }
    table += '\n';
  }
  io::ReplacingFile file(path);
  file.write(table.data(), std::ssize(table));
  file.commit();
}

void save_curves(const std::vector<Series>& metrics, const std::filesystem::path& path) {
  std::vector<Plot> plots;
  for (const auto& [name, readings] : metrics) {
    const std::size_t slash = name.find('/');
    const std::string title = name.substr(0, slash);
    auto plot = std::ranges::find(plots, title, &Plot::title);
    if (plot == plots.end()) plot = plots.insert(plot, {title, "step"});
    plot->curves.push_back(smoothed(slash == std::string::npos ? name : name.substr(slash + 1), readings));
  }
  save_plots(plots, path);
}

}  // namespace hem::detail

#include "common/pictures.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <sstream>

#include "common/example.hpp"

namespace example {
namespace {

constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7"};

class Svg {
 public:
  Svg(double width, double height) {
    write(R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12" width=")", width,
          R"(" height=")", height, "\">");
    write(R"(<rect width="100%" height="100%" fill="white"/>)");
  }

  template <class... Parts>
  void write(const Parts&... parts) {
    (content_ << ... << parts) << '\n';
  }

  void text(double x, double y, const std::string& words, const char* anchor, const char* colour = "black") {
    std::string escaped;
    for (const char letter : words)
      escaped += letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : std::string(1, letter);
    write("<text x=\"", x, "\" y=\"", y, "\" text-anchor=\"", anchor, "\" fill=\"", colour, "\">", escaped, "</text>");
  }

  void save(const std::filesystem::path& path) const { write_file(path, content_.str() + "</svg>\n"); }

 private:
  std::ostringstream content_;
};

// Spans the data with a few round numbers, and maps it to pixels.
class Axis {
 public:
  Axis(const Plot& plot, std::vector<double> Curve::* values, double from, double to) : from_(from), to_(to) {
    double low = INFINITY;
    double high = -low;
    for (const Curve& curve : plot.curves) {
      for (const double value : curve.*values) {
        if (!std::isfinite(value)) continue;
        low = std::min(low, value);
        high = std::max(high, value);
      }
    }
    if (low > high) low = high = 0;
    const double rough = (high > low ? high - low : 1) / 6;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    step_ = decade * (rough > 5 * decade ? 10 : rough > 2 * decade ? 5 : 2);
    first_ = std::floor(low / step_);
    steps_ = std::max(static_cast<int>(std::ceil(high / step_) - first_), 1);
  }

  int steps() const { return steps_; }
  double tick(int index) const { return (first_ + index) * step_; }
  std::string label(int index) const {
    return fixed(tick(index), std::max(0, -static_cast<int>(std::floor(std::log10(step_)))));
  }
  double pixel(double value) const { return from_ + (to_ - from_) * (value / step_ - first_) / steps_; }

 private:
  double from_;
  double to_;
  double step_;
  double first_;
  int steps_;
};

constexpr double plot_width = 720;
constexpr double plot_height = 290;

void draw(Svg& svg, const Plot& plot, double offset) {
  const double left = 60;
  const double right = plot_width - 130;
  const double top = offset + 35;
  const double bottom = offset + plot_height - 45;
  const Axis x(plot, &Curve::x, left, right);
  const Axis y(plot, &Curve::y, bottom, top);
  svg.text(left, top - 12, plot.title, "start");
  svg.text((left + right) / 2, bottom + 34, plot.x_label, "middle");
  for (int i = 0; i <= x.steps(); ++i) {
    svg.write(R"(<path stroke="#ddd" d="M)", x.pixel(x.tick(i)), ' ', top, 'V', bottom, "\"/>");
    svg.text(x.pixel(x.tick(i)), bottom + 16, x.label(i), "middle");
  }
  for (int i = 0; i <= y.steps(); ++i) {
    svg.write(R"(<path stroke="#ddd" d="M)", left, ' ', y.pixel(y.tick(i)), 'H', right, "\"/>");
    svg.text(left - 6, y.pixel(y.tick(i)) + 4, y.label(i), "end");
  }
  for (std::size_t index = 0; index < plot.curves.size(); ++index) {
    const Curve& curve = plot.curves[index];
    const char* colour = colours.at(index % colours.size());
    std::string points;
    for (std::size_t i = 0; i < curve.x.size(); ++i) {
      if (!std::isfinite(curve.y[i])) continue;
      points += fixed(x.pixel(curve.x[i]), 1) + ',' + fixed(y.pixel(curve.y[i]), 1) + ' ';
      if (curve.x.size() <= 20)
        svg.write(R"(<circle r="3" cx=")", x.pixel(curve.x[i]), "\" cy=\"", y.pixel(curve.y[i]), "\" fill=\"", colour,
                  "\"/>");
    }
    svg.write(R"(<polyline fill="none" stroke-width="1.3" stroke=")", colour, "\" points=\"", points, "\"/>");
    svg.text(right + 12, top + 12 + 18 * static_cast<double>(index), curve.name, "start", colour);
  }
}

constexpr int tile_size = 112;

// One path for each shade of grey keeps the file small.
void draw(Svg& svg, const Tile& tile, int left, int top) {
  const std::int64_t width = tile.image.size(1);
  const std::vector<double> pixels = tile.image.to_vector<double>();
  std::map<long, std::string> paths;
  for (std::int64_t i = 0; i < std::ssize(pixels); ++i) {
    const long grey = std::lround(255 * std::fmin(std::fmax(pixels[i], 0.0), 1.0));
    paths[grey] += 'M' + std::to_string(i % width) + ' ' + std::to_string(i / width) + "h1v1h-1z";
  }
  const double scale = tile_size / static_cast<double>(std::max(width, tile.image.size(0)));
  svg.write(R"(<g shape-rendering="crispEdges" transform="translate()", left, ' ', top, ") scale(", scale, ")\">");
  for (const auto& [grey, path] : paths)
    svg.write("<path fill=\"rgb(", grey, ',', grey, ',', grey, ")\" d=\"", path, "\"/>");
  svg.write("</g>");
  svg.text(left + tile_size / 2.0, top + tile_size + 14, tile.caption, "middle");
  svg.text(left + tile_size / 2.0, top + tile_size + 28, tile.warning, "middle", "#c00");
}

}  // namespace

void write_plots(const std::filesystem::path& path, const std::vector<Plot>& plots) {
  Svg svg(plot_width, plot_height * static_cast<double>(plots.size()));
  for (std::size_t i = 0; i < plots.size(); ++i) draw(svg, plots[i], plot_height * static_cast<double>(i));
  svg.save(path);
}

void write_tiles(const std::filesystem::path& path, const std::vector<Tile>& tiles, int columns) {
  constexpr int gap = 12;
  constexpr int column_width = tile_size + gap;
  constexpr int row_height = tile_size + 38;
  const auto count = static_cast<int>(tiles.size());
  const int rows = (count + columns - 1) / columns;
  Svg svg(gap + columns * column_width, gap + rows * row_height);
  for (int i = 0; i < count; ++i) draw(svg, tiles[i], gap + i % columns * column_width, gap + i / columns * row_height);
  svg.save(path);
}

void write_confusion(const std::filesystem::path& path, const Confusion& confusion,
                     const std::vector<std::string>& classes) {
  constexpr double cell = 36;
  std::size_t longest = 0;
  for (const std::string& name : classes) longest = std::max(longest, name.size());
  const double margin = 40 + 7.5 * static_cast<double>(longest);
  const auto edge = [&](auto index) { return margin + cell * static_cast<double>(index); };
  const double side = edge(classes.size());
  Svg svg(std::max(side + 10, 260.0), side + 10);
  svg.text(10, 16, "Rows: true class. Columns: predicted.", "start");
  for (std::size_t i = 0; i < classes.size(); ++i) {
    svg.text(margin - 6, edge(i) + 22, classes[i], "end");
    svg.write(R"svg(<g transform="rotate(-90)">)svg");
    svg.text(6 - margin, edge(i) + 22, classes[i], "start");
    svg.write("</g>");
  }
  std::vector<double> totals(classes.size());
  for (const auto& [place, count] : confusion) totals.at(place.first) += static_cast<double>(count);
  for (const auto& [place, count] : confusion) {
    const double share = static_cast<double>(count) / totals[place.first];
    svg.write("<rect x=\"", edge(place.second), "\" y=\"", edge(place.first), "\" width=\"", cell, "\" height=\"", cell,
              "\" fill=\"", colours.at(place.first == place.second ? 0 : 1), "\" opacity=\"", 0.1 + 0.9 * share,
              "\"/>");
    svg.text(edge(place.second) + cell / 2, edge(place.first) + 22, std::to_string(count), "middle",
             share > 0.6 ? "white" : "black");
  }
  svg.write(R"(<path fill="none" stroke="#999" d="M)", margin, ' ', margin, 'H', side, 'V', side, 'H', margin, "z\"/>");
  svg.save(path);
}

}  // namespace example

#include "common/pictures.hpp"

#include <algorithm>
#include <cmath>
#include <hem/hem.hpp>
#include <map>
#include <sstream>

#include "common/example.hpp"

namespace example {
namespace {

std::string escaped(const std::string& words) {
  std::string result;
  for (const char letter : words)
    result += letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : std::string(1, letter);
  return result;
}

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
    write("<text x=\"", x, "\" y=\"", y, "\" text-anchor=\"", anchor, "\" fill=\"", colour, "\">", escaped(words),
          "</text>");
  }

  void save(const std::filesystem::path& path) const { write_file(path, content_.str() + "</svg>\n"); }

 private:
  std::ostringstream content_;
};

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

void write_heat_maps(const std::filesystem::path& folder, const std::vector<HeatMap>& maps) {
  std::filesystem::create_directories(folder);
  std::string page =
      "<!doctype html>\n<meta charset=utf-8>\n<title>Heat maps</title>\n"
      "<style>figure { display: inline-table; margin: 8px; font-family: sans-serif } b { color: #c00 }</style>\n";
  // Red, green and blue peak at these heats.
  const hem::Tensor peaks = hem::tensor({0.75F, 0.5F, 0.25F}).reshape({3, 1, 1});
  for (int number = 0; const auto& [picture, heat, caption, warning] : maps) {
    const hem::Tensor colours = (1.5 - 4 * (heat.to(hem::Device::cpu()) - peaks).abs()).clamp(0, 1);
    const hem::Tensor pair = hem::cat({picture, (picture + colours) / 2}, 2);
    const std::string name = std::to_string(++number) + ".png";
    hem::data::save_image((pair * 255 + 0.5).to(hem::DType::UInt8), folder / name);
    page += "<figure><img width=320 src=" + name + "><figcaption>" + escaped(caption) + " <b>" + escaped(warning) +
            "</b></figcaption></figure>\n";
  }
  write_file(folder / "index.html", page);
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
              "\" fill=\"", place.first == place.second ? "#0072b2" : "#d55e00", "\" opacity=\"", 0.1 + 0.9 * share,
              "\"/>");
    svg.text(edge(place.second) + cell / 2, edge(place.first) + 22, std::to_string(count), "middle",
             share > 0.6 ? "white" : "black");
  }
  svg.write(R"(<path fill="none" stroke="#999" d="M)", margin, ' ', margin, 'H', side, 'V', side, 'H', margin, "z\"/>");
  svg.save(path);
}

}  // namespace example

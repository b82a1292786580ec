#include <algorithm>
#include <array>
#include <cmath>
#include <hem/plot.hpp>
#include <iomanip>
#include <sstream>

#include "io/src/file.hpp"

namespace hem {
namespace {

// Okabe and Ito's, which the colour-blind can tell apart.
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

constexpr double plot_width = 720;
constexpr double plot_height = 290;

// The margin keeps the axes' arithmetic finite.
bool is_drawn(const Curve& curve, std::size_t point) {
  return std::abs(curve.x[point]) < 1e300 && std::abs(curve.y[point]) < 1e300;
}

// Spans the data with a few round numbers, and maps it to pixels.
class Axis {
 public:
  Axis(const Plot& plot, std::vector<double> Curve::* values, double from, double to) : from_(from), to_(to) {
    double low = INFINITY;
    double high = -low;
    for (const Curve& curve : plot.curves) {
      for (std::size_t point = 0; point < curve.x.size(); ++point) {
        if (!is_drawn(curve, point)) continue;
        low = std::min(low, (curve.*values)[point]);
        high = std::max(high, (curve.*values)[point]);
      }
    }
    if (low > high) low = high = 0;
    const double size = std::max(std::abs(low), std::abs(high));
    const double span = high - low > 1e-5 * size ? high - low : size;
    const double rough = (span > 1e-300 ? span : 1) / 6;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    step_ = decade * (rough > 5 * decade ? 10 : rough > 2 * decade ? 5 : 2);
    first_ = std::floor(low / step_);
    steps_ = std::max(static_cast<int>(std::ceil(high / step_) - first_), 1);
  }

  int steps() const { return steps_; }
  double tick(int index) const { return (first_ + index) * step_; }
  double pixel(double value) const { return from_ + (to_ - from_) * (value / step_ - first_) / steps_; }

  std::string label(int index) const {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    const int decimals = -static_cast<int>(std::floor(std::log10(step_)));
    if (std::abs(decimals) <= 5) text << std::fixed << std::setprecision(std::max(decimals, 0));
    text << tick(index);
    return text.str();
  }

 private:
  double from_;
  double to_;
  double step_;
  double first_;
  int steps_;
};

void draw_text(std::ostream& svg, double x, double y, const std::string& words, const char* anchor,
               const char* colour = "black") {
  detail::require(detail::io::is_utf8(words), "save_plots: ", detail::io::Quoted{words}, " is not UTF-8");
  svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "' fill='" << colour << "'>";
  for (const unsigned char letter : words) {
    if (letter == '&' || letter == '<' || letter == '>') {
      svg << "&#" << int{letter} << ';';
    } else {
      svg << static_cast<char>(std::max<unsigned char>(letter, ' '));  // XML has no control characters
    }
  }
  svg << "</text>\n";
}

void draw_curve(std::ostream& svg, const Curve& curve, const Axis& x, const Axis& y, const char* colour) {
  svg << "<polyline fill='none' stroke-width='1.3' stroke='" << colour << "' points='";
  for (std::size_t point = 0; point < curve.x.size(); ++point) {
    if (is_drawn(curve, point)) svg << x.pixel(curve.x[point]) << ',' << y.pixel(curve.y[point]) << ' ';
  }
  svg << "'/>\n";
  if (curve.x.size() > 20) return;
  for (std::size_t point = 0; point < curve.x.size(); ++point) {
    if (is_drawn(curve, point))
      svg << "<circle r='3' cx='" << x.pixel(curve.x[point]) << "' cy='" << y.pixel(curve.y[point]) << "' fill='"
          << colour << "'/>\n";
  }
}

void draw_plot(std::ostream& svg, const Plot& plot, double offset) {
  for (const Curve& curve : plot.curves) {
    detail::require(curve.x.size() == curve.y.size(), "save_plots: the curve \"", curve.name, "\" has ", curve.x.size(),
                    " values of x and ", curve.y.size(), " of y");
  }
  const double left = 60;
  const double right = plot_width - 130;
  const double top = offset + 35;
  const double bottom = offset + plot_height - 45;
  const Axis x(plot, &Curve::x, left, right);
  const Axis y(plot, &Curve::y, bottom, top);
  draw_text(svg, left, top - 12, plot.title, "start");
  draw_text(svg, (left + right) / 2, bottom + 34, plot.x_label, "middle");
  for (int i = 0; i <= x.steps(); ++i) {
    svg << "<path stroke='#ddd' d='M" << x.pixel(x.tick(i)) << ' ' << top << 'V' << bottom << "'/>\n";
    draw_text(svg, x.pixel(x.tick(i)), bottom + 16, x.label(i), "middle");
  }
  for (int i = 0; i <= y.steps(); ++i) {
    svg << "<path stroke='#ddd' d='M" << left << ' ' << y.pixel(y.tick(i)) << 'H' << right << "'/>\n";
    draw_text(svg, left - 6, y.pixel(y.tick(i)) + 4, y.label(i), "end");
  }
  const double line_height = std::min(18.0, (bottom + 30 - top) / static_cast<double>(plot.curves.size() + 1));
  for (std::size_t index = 0; index < plot.curves.size(); ++index) {
    const char* colour = colours.at(index % colours.size());
    draw_curve(svg, plot.curves[index], x, y, colour);
    draw_text(svg, right + 12, top + 12 + line_height * static_cast<double>(index), plot.curves[index].name, "start",
              colour);
  }
}

}  // namespace

void save_plots(const std::vector<Plot>& plots, const std::filesystem::path& path) {
  std::ostringstream svg;
  svg.imbue(std::locale::classic());
  svg << std::fixed << std::setprecision(1)
      << "<svg xmlns='http://www.w3.org/2000/svg' font-family='sans-serif' font-size='12' width='" << plot_width
      << "' height='" << plot_height * static_cast<double>(plots.size()) << "'>\n"
      << "<rect width='100%' height='100%' fill='white'/>\n";
  for (std::size_t i = 0; i < plots.size(); ++i) draw_plot(svg, plots[i], plot_height * static_cast<double>(i));
  svg << "</svg>\n";
  detail::io::ReplacingFile file(path);
  file.write(svg.view().data(), std::ssize(svg.view()));
  file.commit();
}

}  // namespace hem

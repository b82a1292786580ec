#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <hem/ops/math.hpp>
#include <hem/progress.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "training/src/job.hpp"
#include "training/src/watching/series.hpp"

namespace hem {
namespace {

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return detail::text(whole / 60, whole % 60 < 10 ? ":0" : ":", whole % 60);
}

// A mean keeps its width from step to step, unless that would show nothing but zeros.
std::string shown(double value, bool is_mean) {
  std::ostringstream text;
  if (!is_mean) {
    text << std::setprecision(std::abs(value) < 1e3 ? 4 : 7);
  } else if (value != 0 && std::abs(value) < 5e-5) {
    text << std::scientific << std::setprecision(1);
  } else {
    text << std::fixed << std::setprecision(4);
  }
  text << value;
  return text.str();
}

// mpirun gives its ranks a terminal even where its own output goes to a file.
bool prints_to_terminal() { return !detail::job.has_several_ranks && isatty(STDOUT_FILENO) != 0; }

int64_t terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string title, int64_t total_steps, ProgressOptions options)
    : title_(std::move(title)),
      total_steps_(total_steps),
      options_(std::move(options)),
      draws_bar_(options_.stream == nullptr && prints_to_terminal()) {
  detail::require(total_steps > 0, "Progress: total_steps must be positive, got ", total_steps);
  figure("loss", true);
  if (options_.stream == nullptr && detail::job.rank == 0) options_.stream = &std::cout;
}

Progress::~Progress() {
  if (line_is_open_) *options_.stream << '\n';
}

void Progress::step(const Tensor& loss, int64_t samples, const std::vector<Metric>& metrics) {
  // A rank's share of a short batch may be empty.
  detail::require(loss.numel() == 1 && samples >= (detail::job.has_several_ranks ? 0 : 1),
                  "Progress: needs a loss with one element and a positive number of samples, got shape ", loss.shape(),
                  " and ", samples);
  check(metrics, true);
  accumulate({"loss", loss}, samples);
  for (const Metric& metric : metrics) accumulate(metric, samples);
  samples_ += samples;
  ++steps_;
  if (options_.stream == nullptr) return;
  using namespace std::chrono_literals;
  if (steps_ == total_steps_ || Clock::now() - printed_ >= (draws_bar_ ? 100ms : 5000ms)) print();
}

void Progress::show(const std::vector<Metric>& metrics) {
  check(metrics, false);
  for (const auto& [name, value] : metrics)
    figure(name, false) = {name, false, value.tensor().defined() ? value.tensor().detach().clone() : value, 1};
}

double Progress::mean(const std::string& name) const {
  if (samples_ == 0) return NAN;
  const auto found = std::ranges::find(figures_, name, &Figure::name);
  detail::require(found != figures_.end() && found->is_mean, "Progress: no step had a metric \"", name, '"');
  return detail::read_value(found->sum) / static_cast<double>(found->samples);
}

void Progress::check(const std::vector<Metric>& metrics, bool are_means) const {
  for (const Metric& metric : metrics) {
    detail::require_one_value("Progress", metric);
    const auto found = std::ranges::find(figures_, metric.name, &Figure::name);
    const bool is_taken = found == figures_.begin() || (found != figures_.end() && found->is_mean != are_means);
    detail::require(!is_taken && std::ranges::count(metrics, metric.name, &Metric::name) == 1, "Progress: the name \"",
                    metric.name, "\" is taken");
  }
}

Progress::Figure& Progress::figure(const std::string& name, bool is_mean) {
  const auto found = std::ranges::find(figures_, name, &Figure::name);
  if (found != figures_.end()) return *found;
  // The means stand together, whichever came first.
  return *figures_.insert(is_mean ? std::ranges::find(figures_, false, &Figure::is_mean) : found, {name, is_mean});
}

void Progress::accumulate(const Metric& metric, int64_t samples) {
  if (samples == 0) return;
  Figure& total = figure(metric.name, true);
  const Tensor& tensor = metric.value.tensor();
  if (tensor.defined()) {
    total.sum = total.sum + tensor.detach().to(DType::Float64) * samples;
  } else {
    const double weighted = metric.value.scalar().to<double>() * static_cast<double>(samples);
    total.sum = total.sum.tensor().defined() ? TensorOrScalar(total.sum + weighted)
                                             : total.sum.scalar().to<double>() + weighted;
  }
  total.samples += samples;
}

void Progress::print() {
  std::string values;
  for (const Figure& figure : figures_) {
    const double value =
        figure.samples == 0 ? NAN : detail::read_value(figure.sum) / static_cast<double>(figure.samples);
    values += "  " + figure.name + ' ' + shown(value, figure.is_mean);
  }
  printed_ = Clock::now();
  const double seconds = std::chrono::duration<double>(printed_ - start_).count();
  const double done = std::min(static_cast<double>(steps_) / static_cast<double>(total_steps_), 1.0);
  const bool finished = steps_ >= total_steps_;
  std::ostringstream figures;
  figures << std::fixed << std::setw(static_cast<int>(std::to_string(total_steps_).size())) << steps_ << '/'
          << total_steps_ << values << "  " << std::setprecision(0) << static_cast<double>(samples_) / seconds << ' '
          << options_.unit << "/s  "
          << (finished ? "took " + clock_time(seconds) : clock_time(seconds / done - seconds) + " left");

  std::string line = title_ + "  ";
  const int64_t columns = terminal_width() - 1;
  if (const int64_t width = std::min<int64_t>(20, columns - std::ssize(line) - std::ssize(figures.str()) - 4);
      draws_bar_ && width > 0) {
    const auto filled = static_cast<int64_t>(done * static_cast<double>(width));
    line += '[' + std::string(filled, '#') + std::string(width - filled, '.') + "]  ";
  }
  line += figures.str();
  line_is_open_ = draws_bar_ && !finished;
  *options_.stream << (draws_bar_ ? '\r' + line.substr(0, columns) + "\033[K" : line) << (line_is_open_ ? "" : "\n")
                   << std::flush;
}

}  // namespace hem

// The whole record is in memory, and in the checkpoint. The files are only views of it, and are never read back: so a
// resumed run neither repeats nor misses a step, wherever the last one ended.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <hem/ops/creation.hpp>
#include <iostream>

#include "training/src/job.hpp"
#include "training/src/watching/event_file.hpp"
#include "training/src/watching/reports.hpp"

namespace hem {

namespace fs = std::filesystem;
using detail::require;
using detail::Series;

namespace {

using Clock = std::chrono::steady_clock;

constexpr Clock::duration shortest_pause = std::chrono::seconds(5);
constexpr int64_t last_step = int64_t{1} << 53;  // that a Float64 holds exactly

void require_name(const std::string& name) {
  const bool has_control = std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; });
  require(!name.empty() && name != "step" && !has_control && detail::io::is_utf8(name),
          "MetricLog: a name must be a line of UTF-8 other than \"step\", got ", detail::io::Quoted{name});
}

Series series_of(const std::string& name, const Tensor& rows) {
  require_name(name);
  require(rows.defined() && rows.dim() == 2 && rows.size(0) > 0 && rows.size(1) == 2 && rows.dtype() == DType::Float64,
          "MetricLog: the state's \"", name, "\" must be float64 rows of a step and a value");
  Series series{name};
  const std::vector<double> numbers = rows.to_vector<double>();
  for (std::size_t index = 0; index < numbers.size(); index += 2) {
    const double step = numbers[index];
    require(step > (index == 0 ? -1 : numbers[index - 2]) && step <= last_step && step == std::floor(step),
            "MetricLog: the steps of the state's \"", name, "\" must be whole numbers that rise, got ", step);
    series.readings.push_back({static_cast<int64_t>(step), numbers[index + 1]});
  }
  return series;
}

}  // namespace

class MetricLog::Record {
 public:
  Record(const fs::path& folder, const MetricLogOptions& options) : options_(options) {
    std::error_code error;
    folder_ = fs::absolute(folder, error);  // the program may change its directory
    if (detail::job.rank != 0) return;
    if (!error) fs::create_directories(folder_, error);
    if (!error && access(folder_.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
    detail::io::require_of(folder, !error, "cannot write there: ", error.message());
  }
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;

  ~Record() {
    try {
      flush();
    } catch (const std::exception& error) {
      std::cerr << "MetricLog: " << error.what() << '\n';
    }
  }

  void add(int64_t step, const std::vector<Metric>& metrics) {
    require(step >= 0 && step <= last_step, "MetricLog: the step must be from 0 to 2^53, got ", step);
    std::vector<TensorOrScalar> values;
    for (const Metric& metric : metrics) {
      detail::require_one_value("MetricLog", metric);
      require_in_order(metric.name, step);
      const Tensor& tensor = metric.value.tensor();
      const bool must_wait = tensor.defined() && !tensor.device().is_cpu();
      values.push_back(must_wait ? TensorOrScalar(tensor.detach().clone()) : detail::read_value(metric.value));
    }
    for (std::size_t index = 0; index < metrics.size(); ++index) append(metrics[index].name, step, values[index]);
    if (Clock::now() >= next_flush_) flush();
  }

  void flush() {
    read_fresh();
    const Clock::time_point start = Clock::now();
    next_flush_ = start + shortest_pause;
    if (has_changed_ && detail::job.rank == 0) write_files();
    fresh_.clear();
    has_changed_ = false;
    // A long record takes longer to write. That is kept to a hundredth of the run.
    next_flush_ = std::max(next_flush_, start + 100 * (Clock::now() - start));
  }

  const std::vector<Series>& series() {
    read_fresh();
    return series_;
  }

  void replace(std::vector<Series> series) {
    series_ = std::move(series);
    fresh_.clear();
    events_.reset();
    has_changed_ = owns_table_ = !series_.empty();
  }

 private:
  // A reading that has come since the last flush.
  struct Fresh {
    std::size_t series;
    std::size_t reading;
    TensorOrScalar value;
    double time;
  };

  void require_in_order(const std::string& name, int64_t step) const {
    const auto series = std::ranges::find(series_, name, &Series::name);
    if (series == series_.end()) return require_name(name);
    require(step >= series->readings.back().step, "MetricLog: \"", name, "\" is at step ", series->readings.back().step,
            " and cannot go back to ", step, "; count the steps of the whole run, not of each epoch");
  }

  void append(const std::string& name, int64_t step, const TensorOrScalar& value) {
    auto series = std::ranges::find(series_, name, &Series::name);
    if (series == series_.end()) series = series_.insert(series, {name});
    if (series->readings.empty() || series->readings.back().step < step) series->readings.push_back({step, NAN});
    fresh_.push_back({static_cast<std::size_t>(series - series_.begin()), series->readings.size() - 1, value,
                      detail::EventFile::time_now()});
    has_changed_ = true;
  }

  void read_fresh() {
    for (Fresh& fresh : fresh_)
      fresh.value = series_[fresh.series].readings[fresh.reading].value = detail::read_value(fresh.value);
  }

  void write_files() {
    if (options_.csv) {
      const fs::path table = folder_ / "metrics.csv";
      // Someone may only have forgotten to resume.
      std::error_code error;
      if (!owns_table_ && fs::is_regular_file(table, error)) {
        fs::rename(table, folder_ / "metrics.previous.csv", error);
        detail::io::require_of(table, !error, "cannot keep it as metrics.previous.csv: ", error.message());
      }
      owns_table_ = true;
      detail::save_table(series_, table);
    }
    if (options_.curves) detail::save_curves(series_, folder_ / "curves.svg");
    if (options_.tensorboard) write_events();
  }

  // A file that has failed may end in half a record, so it is dropped, and the next one starts from the beginning.
  void write_events() {
    std::unique_ptr<detail::EventFile> events = std::move(events_);
    if (events == nullptr) {
      events = std::make_unique<detail::EventFile>(folder_);
      std::vector<std::size_t> older;
      older.reserve(series_.size());
      for (const Series& series : series_) older.push_back(series.readings.size());
      for (const Fresh& fresh : fresh_) older[fresh.series] = std::min(older[fresh.series], fresh.reading);
      // Their times were not kept, so that a checkpoint is the same in every run.
      const double time = fresh_.empty() ? detail::EventFile::time_now() : fresh_.front().time;
      for (std::size_t index = 0; index < series_.size(); ++index) {
        for (std::size_t reading = 0; reading < older[index]; ++reading)
          events->add(series_[index].name, series_[index].readings[reading], time);
      }
    }
    for (const Fresh& fresh : fresh_)
      events->add(series_[fresh.series].name, series_[fresh.series].readings[fresh.reading], fresh.time);
    events->flush();
    events_ = std::move(events);
  }

  fs::path folder_;
  MetricLogOptions options_;
  std::vector<Series> series_;
  std::vector<Fresh> fresh_;
  bool has_changed_ = false;
  bool owns_table_ = false;  // whether a metrics.csv in the folder is this run's
  Clock::time_point next_flush_ = Clock::now() + shortest_pause;
  std::unique_ptr<detail::EventFile> events_;
};

MetricLog::MetricLog(const fs::path& folder, const MetricLogOptions& options)
    : record_(std::make_unique<Record>(folder, options)) {}
MetricLog::MetricLog(MetricLog&&) noexcept = default;
MetricLog& MetricLog::operator=(MetricLog&&) noexcept = default;
MetricLog::~MetricLog() = default;

MetricLog::Record& MetricLog::record() const {
  require(record_ != nullptr, "MetricLog: this log was moved from");
  return *record_;
}

void MetricLog::add(int64_t step, const std::vector<Metric>& metrics) { record().add(step, metrics); }

void MetricLog::flush() { record().flush(); }

StateDict MetricLog::state_dict() const {
  StateDict state;
  for (const auto& [name, readings] : record().series()) {
    std::vector<double> numbers;
    for (const auto& [step, value] : readings) numbers.insert(numbers.end(), {static_cast<double>(step), value});
    state[name] = tensor(numbers).reshape({-1, 2});
  }
  return state;
}

void MetricLog::load_state_dict(const StateDict& state) {
  std::vector<Series> series;
  for (const auto& [name, rows] : state) series.push_back(series_of(name, rows));
  record().replace(std::move(series));
}

}  // namespace hem

#pragma once

#include <filesystem>
#include <hem/state_dict.hpp>
#include <memory>
#include <string>
#include <vector>

namespace hem {

/// A named number, or a tensor with one element: `{"accuracy", 0.9}`.
struct Metric {
  std::string name;
  TensorOrScalar value;
};

/// Which files a MetricLog writes.
struct MetricLogOptions {
  bool csv = true;          ///< metrics.csv, with a row for each step and a column for each name
  bool curves = true;       ///< curves.svg, in which "loss/training" and "loss/validation" share the plot "loss"
  bool tensorboard = true;  ///< events.out.tfevents.*.hem, for `tensorboard --logdir`
};

/// Records a run's metrics, and keeps files of them up to date: every few seconds, and when it ends. Make it a part of
/// the checkpoint, and a resumed run has each step once. A log that starts afresh replaces the files of an earlier one,
/// and keeps its table as metrics.previous.csv. Among several ranks, only rank 0 writes.
class MetricLog {
 public:
  /// Makes the folder. Nothing in it changes until there are metrics to write.
  explicit MetricLog(const std::filesystem::path& folder, const MetricLogOptions& options = {});
  MetricLog(MetricLog&&) noexcept;
  MetricLog& operator=(MetricLog&&) noexcept;
  /// Flushes, and reports a failure on standard error.
  ~MetricLog();

  /// A metric's steps start at 0 or later and must not go back; at the same step, the later value counts. A tensor on a
  /// GPU is read only when there is something to write, so the GPU is not kept waiting.
  void add(int64_t step, const std::vector<Metric>& metrics);
  /// Brings the files up to date. If that throws, the metrics are kept for the next try.
  void flush();

  /// For each name, Float64 rows of a step and its value.
  StateDict state_dict() const;
  /// Replaces all metrics, also in the files.
  void load_state_dict(const StateDict& state);

 private:
  class Record;

  Record& record() const;

  std::unique_ptr<Record> record_;
};

}  // namespace hem

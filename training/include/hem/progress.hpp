#pragma once

#include <chrono>
#include <cstdint>
#include <hem/metrics.hpp>
#include <hem/tensor.hpp>
#include <string>
#include <vector>

namespace hem {

/// How and where a Progress prints.
struct ProgressOptions {
  std::string unit = "samples";    ///< names the speed, as in "samples/s"
  std::ostream* stream = nullptr;  ///< gets plain lines; by default standard output, with a bar if that is a terminal
};

/// Shows how far a run of steps has come, with the mean loss, any other metrics, the speed and the time left.
/// Among several ranks, only rank 0 prints to standard output.
class Progress {
 public:
  /// Starts the clock. `total_steps` must be positive.
  Progress(std::string title, int64_t total_steps, ProgressOptions options = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends the line of an unfinished bar.
  ~Progress();

  /// Counts one step. The metrics are means over its samples, as the loss is, and are averaged over the steps that give
  /// them. Tensors are read only when there is something to print, so a GPU is not kept waiting.
  void step(const Tensor& loss, int64_t samples, const std::vector<Metric>& metrics = {});
  /// From the next `step` on, shows these as they are, not averaged: a learning rate, say.
  void show(const std::vector<Metric>& metrics);
  /// Over all samples so far; NaN before the first.
  double mean_loss() const { return mean("loss"); }
  /// The same for a metric of `step`. After the first sample, a name that was not given is an error.
  double mean(const std::string& name) const;

 private:
  using Clock = std::chrono::steady_clock;

  // What is shown is sum / samples.
  struct Figure {
    std::string name;
    bool is_mean;
    TensorOrScalar sum = 0;
    int64_t samples = 0;
  };

  void check(const std::vector<Metric>& metrics, bool are_means) const;
  Figure& figure(const std::string& name, bool is_mean);
  void accumulate(const Metric& metric, int64_t samples);
  void print();

  std::string title_;
  int64_t total_steps_;
  ProgressOptions options_;
  bool draws_bar_;
  bool line_is_open_ = false;
  int64_t steps_ = 0;
  int64_t samples_ = 0;
  std::vector<Figure> figures_;  // the loss comes first
  Clock::time_point start_ = Clock::now();
  Clock::time_point printed_ = start_;
};

}  // namespace hem

#pragma once

// The record of a classifier's training, which goes into its checkpoints.

#include "common/resumable.hpp"

namespace example {

class Run {
 public:
  /// The arguments are those of Resumable.
  Run(const std::filesystem::path& out, std::vector<hem::CheckpointPart> parts, const std::string& plan, bool resume,
      int rank = 0);

  void add_step(const hem::Tensor& loss, std::int64_t samples);
  /// Records the score on held-out data, draws curves.svg, and saves a checkpoint.
  void end_epoch(double loss, double accuracy);
  /// After Ctrl-C or SIGTERM, saves a checkpoint and throws Stopped.
  void stop_if_asked();

  /// Writes curves.svg, and metrics.csv with a row for each epoch. `held_out` names the data of the scores.
  void write(const std::string& held_out) const;

 private:
  void record_new_steps();
  void draw_curves() const;

  std::filesystem::path out_;
  Resumable resumable_;
  // "steps": (loss, samples) for each; "epochs": (steps so far, loss, accuracy) for each
  hem::StateDict& record_ = resumable_.record;
  std::vector<hem::Tensor> new_losses_;
  std::vector<std::int64_t> new_samples_;
};

}  // namespace example

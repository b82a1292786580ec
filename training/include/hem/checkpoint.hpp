#pragma once

#include <filesystem>
#include <functional>
#include <hem/data/loader.hpp>
#include <hem/metrics.hpp>
#include <hem/moving_average.hpp>
#include <hem/nn/module.hpp>
#include <hem/schedule.hpp>

namespace hem {

/// A reference to one thing that a checkpoint holds. Parts of one kind are told apart by their order.
class CheckpointPart {
 public:
  /// Implicit, so that a braced list of the objects serves.
  CheckpointPart(nn::Module& model);
  CheckpointPart(optim::Optimizer& optimizer);
  CheckpointPart(optim::Schedule& schedule);
  CheckpointPart(optim::ReduceLROnPlateau& schedule);
  CheckpointPart(optim::MovingAverage& average);
  CheckpointPart(data::DataLoader& loader);
  CheckpointPart(Generator& generator);
  CheckpointPart(MetricLog& metrics);
  /// Anything of your own, such as the best score so far. Loading replaces all of it.
  CheckpointPart(StateDict& extra);

 private:
  friend void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);
  friend void load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);
  template <class Part>
  CheckpointPart(const char* kind, Part& part);
  static std::vector<CheckpointPart> named(std::vector<CheckpointPart> parts);

  std::string name_;
  std::function<StateDict()> save_;
  std::function<std::function<void()>(const StateDict&)> prepare_;  // checks a state, and gives the call that loads it
};

/// Writes the parts and the default generator to a file with a checksum, as in
/// `save_checkpoint(path, {model, optimizer, schedule, loader})`. If that fails, what was at the path stays whole.
void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);
/// Restores the parts given, which may be fewer than were saved, and the default generator. A refusal changes nothing.
void load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);

/// While it lives, Ctrl-C and SIGTERM only leave a note, so that a loop can save before it stops. One at a time.
class StopSignal {
 public:
  [[nodiscard]] StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  /// The number of the signal that came, or 0. Among several ranks, one that came to any of them before the last
  /// `DataParallel::average_gradients`, so that all stop after the same step.
  int received() const;
};

}  // namespace hem

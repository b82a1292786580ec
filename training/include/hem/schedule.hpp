#pragma once

#include <functional>
#include <hem/optim.hpp>
#include <optional>

namespace hem::optim {

/// Sets the rate of each of an optimizer's groups from the number of steps taken: at once for step 0, and again at
/// each `step()`. The optimizer may move; once it is destroyed, the schedule throws.
class Schedule {
 public:
  /// Call it after the optimizer's step, for each batch or each epoch: the schedule's lengths count these calls.
  void step();
  /// Calls of `step` so far, those before a loaded state included.
  int64_t steps_taken() const { return steps_; }

  /// The steps taken. The rates are part of the optimizer's state.
  StateDict state_dict() const;
  /// Sets the rates of that step, unless something else has set them since this schedule did, as a load of the
  /// optimizer does. So the two may be made and loaded in any order.
  void load_state_dict(const StateDict& state);

 protected:
  /// What a curve gives for one group. Without a momentum, the optimizer's stays.
  struct Setting {
    double lr = 0;
    std::optional<double> momentum = std::nullopt;
  };
  using Curve = std::function<Setting(int64_t step, double initial_lr)>;

  /// Applies step 0 at once.
  Schedule(Optimizer& optimizer, Curve curve);

 private:
  friend class SequentialLR;
  void apply(int64_t step);

  detail::OptimizerLink optimizer_;
  Curve curve_;
  int64_t steps_ = 0;
  std::vector<double> rates_set_;  // by the last `apply`
};

/// The optimizer's own rate is ignored, and with `cycle_momentum` so is its momentum, or Adam's first beta.
struct OneCycleOptions {
  double max_lr = 0;        ///< required
  int64_t total_steps = 0;  ///< required
  double pct_start = 0.3;   ///< the share of the steps that the rate rises for
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;         ///< from the peak down to the first rate
  double final_div_factor = 1e4;  ///< from the first rate down to the last
};

/// Raises the rate to a peak and lowers it again, along cosines, while the momentum does the opposite.
/// Step it after each batch. Past `total_steps` it stays at its last values.
class OneCycleLR : public Schedule {
 public:
  OneCycleLR(Optimizer& optimizer, const OneCycleOptions& options);
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public Schedule {
 public:
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
};

/// Lowers the rate to `eta_min` along half a cosine, in `t_max` steps.
class CosineAnnealingLR : public Schedule {
 public:
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min = 0);
};

/// The factor goes from `start_factor` to `end_factor` in `total_iters` steps. With none, it is `end_factor` at once.
struct LinearOptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

/// Warm-up: moves a factor on the rate along a line, and then holds it.
class LinearLR : public Schedule {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearOptions& options = {});
};

/// Multiplies the initial rate by `factor(step)`.
class LambdaLR : public Schedule {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor);
};

/// Runs schedules in turn; each but the first starts, from its own step 0, at a milestone.
class SequentialLR : public Schedule {
 public:
  SequentialLR(Optimizer& optimizer, const std::vector<Schedule>& schedules, const std::vector<int64_t>& milestones);

 private:
  static Curve joined(const Optimizer& optimizer, const std::vector<Schedule>& schedules,
                      const std::vector<int64_t>& milestones);
};

/// Whether a lower metric is better (Min) or a higher one.
enum class PlateauMode : std::uint8_t { Min, Max };

/// A cut multiplies the rate by `factor`, down to `min_lr`. The `cooldown` steps after it do not count as bad.
struct PlateauOptions {
  PlateauMode mode = PlateauMode::Min;
  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;  ///< the relative change that counts as better
  int64_t cooldown = 0;
  double min_lr = 0;
  double eps = 1e-8;  ///< a smaller cut is not made
};

/// Cuts the rate when a metric has not got better for more than `patience` steps.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {});
  /// Call it after each validation.
  void step(double metric);

  /// The best metric and the counters.
  StateDict state_dict() const;
  /// Sets no rate, so load the optimizer's state too.
  void load_state_dict(const StateDict& state);

 private:
  detail::OptimizerLink optimizer_;
  PlateauOptions options_;
  double best_;
  int64_t bad_steps_ = 0;
  int64_t cooldown_left_ = 0;
};

}  // namespace hem::optim

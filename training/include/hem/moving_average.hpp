#pragma once

#include <hem/nn/module.hpp>

namespace hem::optim {

struct MovingAverageOptions {
  double decay = 0.999;      ///< the share of the old average in the new one
  bool use_buffers = false;  ///< averages the running statistics too, which are otherwise copied from the model
};

/// An exponential moving average of a model's weights, with the numbers and keys of PyTorch's `AveragedModel`. It
/// follows the model when that moves, or goes to another device or dtype.
class MovingAverage {
 public:
  explicit MovingAverage(const nn::Module& model, const MovingAverageOptions& options = {});
  MovingAverage(MovingAverage&&) = default;
  MovingAverage& operator=(MovingAverage&&) = default;
  ~MovingAverage() = default;

  /// Call it after each step of the optimizer, inside a captured step or outside. The first call copies the weights.
  void update();
  /// The averages under the model's keys, to save or to load into a model. They share this object's elements.
  StateDict weights() const;

  /// The averages and the number of updates.
  StateDict state_dict() const;
  /// A refusal changes nothing.
  void load_state_dict(const StateDict& state);

 private:
  std::weak_ptr<const detail::ModuleState> model_;
  MovingAverageOptions options_;
  StateDict averages_;
  Tensor updates_;
};

}  // namespace hem::optim

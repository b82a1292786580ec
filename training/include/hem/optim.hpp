#pragma once

#include <array>
#include <hem/state_dict.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace hem::optim {
class Optimizer;
}

namespace hem::detail {

struct OptimizerLoad;
struct ParameterGroup;
struct ParameterRecord;
struct UpdateRule;

/// A schedule's reference to its optimizer, which follows that when it moves.
class OptimizerLink {
 public:
  explicit OptimizerLink(optim::Optimizer& optimizer);
  /// Throws if the optimizer has been destroyed.
  optim::Optimizer* operator->() const;
  ParameterGroup& group(std::size_t index) const;

 private:
  std::shared_ptr<optim::Optimizer*> address_;
};

}  // namespace hem::detail

namespace hem::optim {

// These four have the meanings and defaults of torch.optim. A value out of range throws when the group is made.

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;  ///< needs a momentum and no dampening
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;  ///< the decay of the mean square
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
};

/// What `Optimizer::update` knows of one parameter. It is valid during that call. Its numbers are tensors of rank 0 on
/// the parameter's device, so that a captured step sees them change.
class ParameterState {
 public:
  /// The rate and the momentum of the parameter's group, which schedules set, in the parameter's dtype.
  const Tensor& lr() const { return lr_; }
  const Tensor& momentum() const { return momentum_; }
  /// How often the parameter has been updated, this time included, in Float64.
  Tensor steps() const;
  /// The number of the parameter's group, for options of your own.
  std::size_t group() const { return group_; }

  /// A tensor that lasts from step to step: change it in place. It starts as zeros like the parameter, or of another
  /// shape. It goes into checkpoints, and follows the parameter to another device or dtype.
  Tensor buffer(const std::string& name);
  Tensor buffer(const std::string& name, const Shape& shape);

 private:
  friend class Optimizer;
  ParameterState(detail::ParameterRecord& record, std::size_t group, const Tensor& rates)
      : record_(record), group_(group), lr_(rates.select(0, 0)), momentum_(rates.select(0, 1)) {}

  detail::ParameterRecord& record_;
  std::size_t group_;
  Tensor lr_;
  Tensor momentum_;
};

/// Steps groups of parameters, each group with its own options. The constructor's is group 0. The state follows a
/// parameter to another device or dtype. For an optimizer of your own, derive from this and override `update`.
class Optimizer {
 public:
  /// Its schedules follow it. Using one that has been moved from throws.
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  /// Updates each parameter that has a gradient, once.
  void step();
  /// By default, leaves every gradient undefined.
  void zero_grad(const ZeroGradOptions& options = {});

  /// A group with the other options of group 0. Refuses a parameter that is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, double lr, std::optional<double> momentum = std::nullopt);
  /// Groups are numbered in the order that they were added.
  std::size_t group_count() const;
  /// The rate that the next step uses.
  double lr(std::size_t group = 0) const;
  /// Sets the rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);
  /// The rate that schedules start from: the group's rate when the first of them asked.
  double initial_lr(std::size_t group = 0);
  /// For Adam and AdamW, the first beta.
  double momentum(std::size_t group = 0) const;
  void set_momentum(double momentum, std::size_t group = 0);

  /// The rates, moments and step counts, which share the optimizer's elements. The other options are not part of it.
  StateDict state_dict() const;
  /// Copies the state of an optimizer of the same kind on parameters of the same shapes. A refusal changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  /// The name goes into checkpoints, so that another optimizer refuses this one's state.
  Optimizer(const std::string& name, const std::vector<Tensor>& parameters, double lr, double momentum = 0);
  /// `step` calls it with gradients off, for each parameter that has a gradient.
  virtual void update(const Tensor& parameter, ParameterState& state);
  /// All the work of `step`, with gradients off. Override it for work across parameters, and call this one too.
  virtual void update_parameters();

  /// These two are for the built-in optimizers.
  Optimizer();
  void add_group(const std::vector<Tensor>& parameters, const detail::UpdateRule& rule, double lr, double momentum);

 private:
  friend struct detail::OptimizerLoad;
  friend class detail::OptimizerLink;
  const std::vector<std::unique_ptr<detail::ParameterGroup>>& checked_groups() const;
  detail::ParameterGroup& at(std::size_t group) const;
  void update_each_parameter();

  std::vector<std::unique_ptr<detail::ParameterGroup>> groups_;
  std::string custom_name_;  // empty for the built-in ones
  // Where its schedules look for it. An assignment adds those of the source, and a move leaves none.
  std::vector<std::shared_ptr<Optimizer*>> addresses_;
};

}  // namespace hem::optim

namespace hem::detail {

/// A built-in optimizer updates with a kernel, and would never call a subclass's `update`.
class FusedOptimizer : public optim::Optimizer {
 protected:
  FusedOptimizer() = default;

 private:
  void update(const Tensor& /*parameter*/, optim::ParameterState& /*state*/) final {}
};

}  // namespace hem::detail

namespace hem::optim {

/// Stochastic gradient descent, with momentum if asked.
class SGD : public detail::FusedOptimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});
  /// The new group inherits no options. Refuses a parameter that is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options);
};

/// Adam, whose weight decay adds to the gradient.
class Adam : public detail::FusedOptimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  /// The new group inherits no options. Refuses a parameter that is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

/// Adam whose weight decay shrinks the weights directly.
class AdamW : public detail::FusedOptimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});
  /// The new group inherits no options. Refuses a parameter that is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options);
};

/// Divides each gradient by the root of its running mean square.
class RMSprop : public detail::FusedOptimizer {
 public:
  explicit RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options = {});
  /// The new group inherits no options. Refuses a parameter that is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const RMSpropOptions& options);
};

/// Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// `norm_type` may be infinity.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type = 2);

}  // namespace hem::optim

#pragma once

#include <functional>
#include <hem/hook.hpp>
#include <hem/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace hem {

namespace detail {
struct Node;
}

/// Whether this thread records ops. Inside a backward rule it is true only under `create_graph`.
bool is_grad_enabled();

/// Turns recording on or off on this thread, for as long as it lives.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode();

 private:
  bool previous_;
};

/// Turns recording off on this thread, for as long as it lives.
class NoGrad : public GradMode {
 public:
  [[nodiscard("give it a name, or it ends at once: const hem::NoGrad no_grad;")]] NoGrad() : GradMode(false) {}
};

/// While it lives, the first op or backward rule on this thread that makes a NaN throws, giving its name. Slow.
class DetectAnomaly {
 public:
  /// False pauses an outer one.
  [[nodiscard]] explicit DetectAnomaly(bool enabled = true);
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;
  ~DetectAnomaly();

 private:
  bool previous_;
};

/// What a backward rule may ask about its op.
class Context {
 public:
  /// The tape makes it, and it is valid only during the call of the rule.
  Context(const std::shared_ptr<detail::Node>& node, const char* needs_grad) : node_(node), needs_grad_(needs_grad) {}

  /// An entry of `RecordOptions::saved`.
  const Tensor& saved(std::size_t index) const;
  /// The op's result, on the tape. A copy in `saved` or in the rule is not, so a second derivative would miss it.
  Tensor output() const;
  /// False where the gradient of that entry of `RecordOptions::inputs` would be thrown away.
  bool needs_grad(std::size_t input) const;
  /// Known without saving the input.
  const Shape& input_shape(std::size_t input) const;

 private:
  const std::shared_ptr<detail::Node>& node_;
  const char* needs_grad_;
};

/// One for each input, with its shape, dtype and device. An undefined tensor stands for none.
using Gradients = std::vector<Tensor>;
/// Maps the gradient of an op's result to those of its inputs.
using BackwardRule = std::function<Gradients(const Tensor& grad, const Context& context)>;

/// What an op depends on, and what its rule needs.
struct RecordOptions {
  std::vector<Tensor> inputs = {};  ///< undefined ones are allowed, here and in `saved`
  std::vector<Tensor> saved = {};   ///< changing one before the backward pass is an error there
  bool differentiable = false;      ///< the rule is made of recorded ops, so it may be differentiated again
  bool keep_output = true;          ///< false lets the result be freed early, and rules out `Context::output`
};

/// Puts an op on the tape, and returns a fresh handle to `result`. Built-in ops are recorded in the same way.
Tensor record(std::string_view name, Tensor result, const RecordOptions& options, BackwardRule rule);

/// As the arguments of `torch.autograd.grad`.
struct GradOptions {
  Tensor grad_output = {};                          ///< may be left out for a single element
  std::optional<bool> retain_graph = std::nullopt;  ///< by default, as `create_graph`
  bool create_graph = false;                        ///< records the pass, so that its results can be differentiated
  bool allow_unused = false;                        ///< gives an undefined tensor where it would throw
};

/// The gradients of `output` for each of `inputs`, leaves or not. Nothing is accumulated.
Gradients grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options = {});

/// Differences step by `eps`, and an entry passes within `atol + rtol * |numerical|`.
struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
};

/// The entry of the Jacobian that is furthest outside its tolerance, or nearest to leaving it.
struct GradcheckResult {
  bool passed = true;
  int64_t input = 0;
  int64_t input_element = 0;  ///< row-major, like `output_element`
  int64_t output_element = 0;
  double analytical = 0;
  double numerical = 0;

  /// So that `if (gradcheck(...))` works.
  explicit operator bool() const { return passed; }
};

/// Prints the verdict and that entry, on one line.
std::ostream& operator<<(std::ostream& stream, const GradcheckResult& result);

/// Compares the tape's Jacobian with central differences, for each input that requires a gradient. Those must be
/// Float64. The function is given copies, so the inputs and their gradients stay as they are.
GradcheckResult gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace hem

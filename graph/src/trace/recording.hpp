#pragma once

// One call of a model, taken down as a Program. It runs each op that reports to it, and follows the tensors by their
// handles. Whatever it cannot take down is either left inside a layer that is called as it is, or refused.

#include <hem/error.hpp>
#include <unordered_map>

#include "graph/src/program.hpp"

namespace hem::detail::graph {

// The model does something that no Program can. Any other Error means that the model itself refuses its input.
class Untraceable : public Error {
 public:
  using Error::Error;
};

struct RecordingOptions {
  const nn::Module* model = nullptr;
  std::optional<bool> training = {};  // by default, each layer's own mode
  bool for_gradients = false;         // the model's code sees which tensors would require one
  bool shapes_only = false;           // ops are rehearsed, unless the host may read their results
  bool folds = false;                 // all but the inputs is constant, and an op of constants gives another
};

// Tensors that were made in a recording and are still held after it, by the model or by a hook.
struct Leftovers {
  bool any = false;
  Tensors of_inputs = {};  // those that depend on an input
};

class Recording final : public Tracer {
 public:
  static Recording* current() { return static_cast<Recording*>(Tracer::current()); }
  // Changes neither the model, nor the inputs, nor the default generator.
  static Program of(const nn::Traceable::Forward& forward, const Tensors& inputs, const RecordingOptions& options,
                    Leftovers* leftovers = nullptr);

  // For a Graph that is being run: its constants may be read, and its nodes keep their own places.
  void note_fixed(const Tensor& tensor);
  void note_place(const std::string& place) { replayed_place_ = place; }
  Tensor apply(const Op& op, const Tensors& inputs);
  bool folds() const { return options_.folds; }

  Tensor apply(Report op, const Tensors& inputs) override { return apply(Op{std::move(op)}, inputs); }
  Tensor overwrite(const Tensor& target, const Tensor& values) override;
  void on_empty(const Tensor& tensor) override;
  Tensor literal(const Tensor& values) override;
  Tensor call_layer(nn::Module& layer, const Tensor& input, const std::function<Tensor()>& forward) override;
  void on_size_read(const Tensor& tensor, std::optional<int64_t> axis) override;
  void on_value_read(const Tensor& tensor) override;
  void on_own_kernel(const Tensor& tensor, bool is_new) override;

 private:
  // What a value depends on. One that depends on none of these is known, and the host may read it.
  struct Origin {
    bool input = false;  // or a random draw
    bool state = false;
    bool sized_by_values = false;
  };
  // What a handle stands for.
  struct Binding {
    std::weak_ptr<TensorImpl> handle;  // which keeps its address from being used again
    ValueId value = absent;
    const char* why_lost = nullptr;
    bool is_empty = false;  // any values that it has were written by code that reports no op
  };
  // How far the recording had come when a layer was called.
  struct Mark {
    std::size_t values, nodes, reads, uses, refusals;
  };

  explicit Recording(const RecordingOptions& options) : options_(options) {}
  ValueId bind(const Tensor& tensor, Value value, Origin origin);
  ValueId value_of(const Tensor& tensor, bool needs_elements = true);
  void bind_state(StandIns& stand_ins);
  void restore_slots(bool as_assignments);
  void settle_leftovers(Leftovers& leftovers);
  Tensor execute(const Op& op, Tensors inputs, Origin& origin) const;
  Tensor add_node(const Op& op, std::vector<ValueId> inputs, const Tensor& result, Origin origin);
  bool is_self_contained(const Mark& mark, const std::vector<ValueId>& inputs) const;
  Tensor as_one_node(nn::Layer& layer, const Mark& mark, const std::vector<ValueId>& inputs, const Tensor& output);
  std::string place() const;
  [[noreturn]] void refuse(const std::string& message);
  void refuse_later(const std::string& reason);
  Program finish();

  const RecordingOptions& options_;
  std::vector<GraphAccess::Slot> slots_;
  Program program_;
  std::vector<Origin> origins_;
  std::unordered_map<const TensorImpl*, Binding> bindings_;
  std::vector<ValueId> uses_;  // in order
  std::vector<const nn::Module*> calls_;
  std::string replayed_place_;
  // These hold unless a layer around them turns out to be called as it is. An own kernel is one of them.
  std::vector<std::string> refusals_;
  bool has_own_kernel_ = false;  // in the innermost layer
  std::string fatal_;
  bool may_have_drawn_ = false;
};

}  // namespace hem::detail::graph

#pragma once

// The tape. Each recorded op is a Node, with an Edge to each of its inputs. There is no list of nodes: a result owns
// the node that made it, and that node owns the ones before it, so the graph lives as long as its results do.

#include <span>
#include <string>
#include <vector>

#include "autograd/src/tensor_impl.hpp"

namespace hem::detail {

// Where the gradient of an input goes: to the op that made it, to a leaf, or nowhere.
struct Edge {
  Edge() = default;
  explicit Edge(const Tensor& input);

  // What a backward pass files the gradient under; nullptr for nowhere.
  const void* key() const {
    return node ? static_cast<const void*>(node.get()) : leaf.defined() ? &impl_of(leaf) : nullptr;
  }

  std::shared_ptr<Node> node;
  Tensor leaf;
  Shape shape;  // with the next two, what the gradient must be
  DType dtype = DType::Float32;
  Device device;
};

// A tensor that a backward rule needs, and a note of what it held when it was saved.
class SavedTensor {
 public:
  SavedTensor() = default;
  explicit SavedTensor(const Tensor& tensor);

  const Tensor& tensor() const { return tensor_; }
  // Throws if the elements were written to, or moved by Module::to, since they were saved.
  void require_unchanged(const std::string& op) const;
  // From here on it holds a copy, so that the original may change.
  void take_copy();

 private:
  Tensor tensor_;
  std::weak_ptr<Storage> storage_;
  std::uint64_t version_ = 0;
};

// For an op that reads a part of its one input. It adds the op's gradient to that part of `sum`, the input's gradient
// so far. The plain rule makes a whole gradient each time, which takes quadratic time for a tensor that is cut into
// many.
using AddingRule = std::function<void(const Array& sum, const Array& grad, const Context& context)>;

// One recorded op.
struct Node {
  // The pointer's deleter frees a chain of nodes in a loop, since recursion would overflow the stack.
  static std::shared_ptr<Node> make(std::string_view name, BackwardRule rule);

  std::string name;
  std::uint64_t number = 0;  // in the order of recording, and so greater than that of every op it depends on
  std::vector<Edge, Recycler<Edge>> edges;
  std::vector<SavedTensor, Recycler<SavedTensor>> saved;
  SavedTensor output;
  BackwardRule rule;
  AddingRule adding_rule;              // usually empty
  HookList<Tensor> hooks;              // for the gradient of the result
  std::weak_ptr<TensorImpl> retainer;  // the result, after `retain_grad`
  bool differentiable = false;
  // PyTorch's op does not keep its result, so programs change that in place. `output` is then copied first.
  bool output_may_change = false;
  bool makes_view = false;
  bool released = false;  // a backward pass has freed what the rule needs
  Node* next_to_free = nullptr;
};

// RecordOptions without the ownership of its tensors.
struct RecordView {
  std::span<const Tensor> inputs;
  std::span<const Tensor> saved;
  bool differentiable;
  bool keep_output;
};

// The work of both `record` and `record_builtin`.
Tensor record_op(std::string_view name, Tensor result, const RecordView& options, BackwardRule&& rule);
// False if `record` would only hand back the result of an op on this input. An op may then skip making its rule.
bool needs_record(const Tensor& input);

// Gives an adding rule to the op that made `result`, if that was recorded.
template <class Rule>
Tensor with_adding_rule(Tensor result, const Rule& rule) {
  if (Node* node = impl_of(result).node.get()) node->adding_rule = rule;
  return result;
}
// sum += term, unseen by the tape.
void add_into(const Array& sum, const Array& term);

// Sets `output_may_change` for the op that made `result`, if that was recorded.
inline Tensor with_changeable_output(Tensor result) {
  if (Node* node = impl_of(result).node.get()) node->output_may_change = true;
  return result;
}

// Makes the tensor the output of `node`.
void set_node(const TensorHandle& output, std::shared_ptr<Node> node);
// A fresh handle to the array, as the output of `node`.
Tensor attach(const Array& array, std::shared_ptr<Node> node);

bool is_detecting_anomalies();
// Whether `results` hold a NaN that did not come from `sources`.
bool made_nan(const std::vector<Tensor>& results, const std::vector<Tensor>& sources);

}  // namespace hem::detail

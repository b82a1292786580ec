#pragma once

#include <span>
#include <string>
#include <vector>

#include "autograd/src/tensor_impl.hpp"

namespace hem::detail {

// Where the gradient of an input goes: to the op that made it, to a leaf, or nowhere.
struct Edge {
  Edge() = default;
  explicit Edge(const Tensor& input);

  const void* key() const {
    return node ? static_cast<const void*>(node.get()) : leaf.defined() ? &impl_of(leaf) : nullptr;
  }

  std::shared_ptr<Node> node;
  Tensor leaf;
  Shape shape;
  DType dtype = DType::Float32;
  Device device;
};

class Saved {
 public:
  Saved() = default;
  explicit Saved(Tensor tensor);

  const Tensor& tensor() const { return tensor_; }
  // Throws if the elements were written to, or moved by Module::to, since they were saved.
  void require_unchanged(const std::string& op) const;

 private:
  Tensor tensor_;
  std::weak_ptr<Storage> storage_;
  std::uint64_t version_ = 0;
};

// One recorded op. Its output owns it, and it owns the ops before it.
struct Node {
  // Frees chains of any length without recursion.
  static std::shared_ptr<Node> make(std::string_view name, BackwardRule rule);

  std::string name;
  std::uint64_t sequence = 0;  // greater than that of every op it depends on
  std::vector<Edge, Recycler<Edge>> edges;
  std::vector<Saved, Recycler<Saved>> saved;
  Saved output;
  BackwardRule rule;
  bool differentiable = false;
  bool released = false;  // a backward pass has freed what the rule needs
  Node* next_dead = nullptr;
};

// What `record` does, for any sequences of tensors.
Tensor record_op(std::string_view name, Tensor result, std::span<const Tensor> inputs, std::span<const Tensor> saved,
                 bool differentiable, bool keep_output, BackwardRule&& rule);
// Whether `record` would do more than hand back the result of an op on such an input.
bool needs_record(const Tensor& input);

// A fresh handle to the array, as the output of `node`.
Tensor attach(const Array& array, std::shared_ptr<Node> node);

bool is_detecting_anomalies();
// Whether `results` hold a NaN that did not come from `sources`.
bool made_nan(const std::vector<Tensor>& results, const std::vector<Tensor>& sources);

}  // namespace hem::detail

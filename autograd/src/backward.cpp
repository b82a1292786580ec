// The backward pass. It collects the nodes that an output depends on, and runs their rules from the last recorded to
// the first. In that order, a node's gradient is complete before its rule runs. Each node and each leaf has a slot in
// which its gradient adds up.

#include <algorithm>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <unordered_map>
#include <utility>

#include "autograd/src/node.hpp"
#include "framework/src/backend.hpp"

namespace hem {
namespace detail {
namespace {

// The constructor checks all that can be checked, so that most errors come before any rule has freed its tensors.
class BackwardPass {
 public:
  // `wanted` are the tensors whose gradients the caller will ask for. An empty list stands for all leaves,
  // and all tensors that retain their gradients.
  BackwardPass(std::string_view op, const Tensor& output, const std::vector<Tensor>& wanted) : root_(output) {
    require(
        output.requires_grad(), op,
        ": the tensor does not require a gradient; was it computed under NoGrad, or from tensors that require none?");
    // An op that was recorded before all of the wanted tensors depends on none of them, and can be left out.
    std::uint64_t earliest = wanted.empty() ? 0 : UINT64_MAX;
    for (const Tensor& tensor : wanted) {
      const Edge edge(tensor);
      slots_[edge.key()].wanted = true;
      wanted_.push_back(tensor);
      earliest = std::min(earliest, edge.node ? edge.node->number : 0);
    }
    collect(earliest, wanted.empty());
    for (const PendingNode& pending : pending_) {
      const Node& node = *pending.node;
      if (std::ranges::none_of(inputs_of(pending), needs_grad)) continue;
      pending.slot->runs = true;
      require(node.rule || node.released, op, ": ", node.name,
              " has no second derivative; if its backward rule is made of recorded ops, record it with .differentiable "
              "= true");
      require(!node.released, op, ": an earlier pass has freed the tensors that ", node.name,
              " saved; give that pass .retain_graph = true");
      for (const SavedTensor& saved : node.saved) saved.require_unchanged(node.name);
    }
  }

  void run(const Tensor& seed, bool retain_graph, bool create_graph) {
    const GradMode mode(create_graph);
    slots_[root_.key()].grad = seed;
    for (; !pending_.empty(); pending_.pop_back()) {
      const PendingNode& pending = pending_.back();
      run_hooks(pending.node, *pending.slot);
      if (!pending.slot->runs || !pending.slot->grad.defined()) continue;
      const Tensor grad = pending.slot->wanted ? pending.slot->grad : std::move(pending.slot->grad);
      propagate(pending, grad, create_graph);
      if (!retain_graph) release(*pending.node);
    }
    for (const Tensor& tensor : wanted_) {
      const TensorHandle& handle = TensorAccess::handle(tensor);
      handle->node ? run_hooks(handle->node, slot_of(tensor)) : run_hooks(handle, slot_of(tensor));
    }
  }

  const std::vector<Tensor>& wanted() const { return wanted_; }
  Tensor& grad_of(const Tensor& tensor) { return slot_of(tensor).grad; }
  bool reaches(const Tensor& tensor) { return slot_of(tensor).seen; }

 private:
  struct Slot {
    Tensor grad;
    bool seen = false;      // the output depends on it
    bool wanted = false;    // the caller will ask for this gradient
    bool runs = false;      // the node's rule must run, since it leads to a wanted gradient
    bool is_final = false;  // the hooks have seen the gradient
  };
  // A node whose rule may run.
  struct PendingNode {
    std::shared_ptr<Node> node;
    Slot* slot;
    std::size_t first_input;  // in `inputs_`
  };

  Slot& slot_of(const Tensor& tensor) {
    const TensorImpl& impl = impl_of(tensor);
    return slots_[impl.node ? static_cast<const void*>(impl.node.get()) : &impl];
  }

  // `owner` is a node or a leaf.
  template <class Owner>
  static void run_hooks(const std::shared_ptr<Owner>& owner, Slot& slot) {
    if (!slot.grad.defined() || std::exchange(slot.is_final, true)) return;
    const auto hooks = owner->hooks.get(owner);
    if (!hooks) return;
    for (const auto& hook : *hooks) {
      const Tensor given = (*hook)(slot.grad);
      if (!given.defined()) continue;
      require(given.shape() == slot.grad.shape() && given.dtype() == slot.grad.dtype() &&
                  given.device() == slot.grad.device(),
              "backward: a hook must give a gradient of ", slot.grad.dtype(), " ", slot.grad.shape(), " on ",
              slot.grad.device(), ", but gave ", given.dtype(), " ", given.shape(), " on ", given.device());
      slot.grad = given;
    }
  }

  // Fills `pending_` by a breadth-first search from the output, and then sorts them.
  void collect(std::uint64_t earliest, bool wants_leaves) {
    const auto visit = [&](const Edge& edge) -> Slot* {
      if (edge.key() == nullptr) return nullptr;
      Slot& slot = slots_[edge.key()];
      if (std::exchange(slot.seen, true)) return &slot;
      if (edge.node && edge.node->number > earliest) pending_.push_back({edge.node, &slot, 0});
      const Tensor keeper = edge.node ? TensorAccess::tensor(edge.node->retainer.lock()) : edge.leaf;
      if (wants_leaves && keeper.requires_grad()) {
        slot.wanted = true;
        wanted_.push_back(keeper);
      }
      return &slot;
    };
    visit(root_);
    for (std::size_t next = 0; next < pending_.size();) {
      pending_[next].first_input = inputs_.size();
      for (const Edge& edge : pending_[next++].node->edges) inputs_.push_back(visit(edge));
    }
    const auto recorded = [](const PendingNode& pending) { return pending.node->number; };
    std::ranges::reverse(pending_);
    if (!std::ranges::is_sorted(pending_, {}, recorded)) std::ranges::sort(pending_, {}, recorded);
  }

  std::span<Slot* const> inputs_of(const PendingNode& pending) const {
    return std::span(inputs_).subspan(pending.first_input, pending.node->edges.size());
  }
  static bool needs_grad(const Slot* slot) { return slot != nullptr && (slot->wanted || slot->runs); }

  void propagate(const PendingNode& pending, const Tensor& grad, bool create_graph) {
    const Node& node = *pending.node;
    const ProfileScope scope(node.name, array_of(grad).shape, " backward");
    const std::span<Slot* const> inputs = inputs_of(pending);
    needs_.resize(inputs.size());
    std::ranges::transform(inputs, needs_.begin(), needs_grad);
    const bool detects = is_detecting_anomalies();
    if (node.adding_rule && inputs[0]->grad.defined() && !create_graph && !detects) {
      Tensor& sum = inputs[0]->grad;
      if (!can_add_into(sum)) sum = wrap(copy_of(array_of(sum), array_of(sum).layout()));
      return node.adding_rule(array_of(sum), array_of(grad), Context(pending.node, needs_.data()));
    }
    Gradients results;
    {
      const GradMode mode(create_graph && node.differentiable);
      const DetectAnomaly paused(false);
      results = node.rule(grad, Context(pending.node, needs_.data()));
    }
    require(results.size() == inputs.size(), node.name, ": the backward rule gave ", results.size(), " gradients for ",
            inputs.size(), " inputs");
    for (std::size_t input = 0; input < results.size(); ++input) {
      Tensor& result = results[input];
      if (needs_[input] == 0 || !result.defined()) continue;
      const Edge& edge = node.edges[input];
      const Array& array = array_of(result);
      if (array.shape != edge.shape || array.dtype != edge.dtype || array.device() != edge.device) {
        fail(node.name, ": the gradient of input ", input, " must be ", edge.dtype, " ", edge.shape, " on ",
             edge.device, ", but the backward rule gave ", array.dtype, " ", array.shape, " on ", array.device());
      }
      if (detects) {
        require(!made_nan({result}, {grad}), "anomaly: the backward rule of ", node.name,
                " made a NaN in the gradient of input ", input);
      }
      if (create_graph && !node.differentiable) result = block_second_derivative(node, grad, result);
      accumulate(inputs[input]->grad, std::move(result), !create_graph && !detects);
    }
  }

  static bool can_add_into(const Tensor& tensor) {
    return is_unshared(tensor) && !tensor.requires_grad() && !array_of(tensor).repeats_elements();
  }

  // sum += term. It adds in place where nothing else can see one of the two, which saves an allocation.
  static void accumulate(Tensor& sum, Tensor term, bool may_overwrite) {
    if (!sum.defined()) {
      sum = std::move(term);
    } else if (may_overwrite && (can_add_into(sum) || can_add_into(term))) {
      if (!can_add_into(sum)) std::swap(sum, term);
      add_into(array_of(sum), array_of(term));
    } else {
      sum = sum + term;
    }
  }

  // A first-order rule's result depends on the op's inputs in a way that the tape has not seen. A node with no rule
  // makes a pass through it an error, where it would otherwise be a silent zero.
  static Tensor block_second_derivative(const Node& node, const Tensor& grad, const Tensor& result) {
    std::shared_ptr<Node> blocker = Node::make(node.name, nullptr);
    blocker->edges = node.edges;
    blocker->edges.emplace_back(grad);
    return attach(array_of(result), std::move(blocker));
  }

  // A node that holds no tensor keeps its rule, and so can run again without `retain_graph`.
  static void release(Node& node) {
    const auto holds_tensor = [](const SavedTensor& saved) { return saved.tensor().defined(); };
    if (!holds_tensor(node.output) && std::ranges::none_of(node.saved, holds_tensor)) return;
    node.released = true;
    node.saved.clear();
    node.output = {};
    node.rule = nullptr;
  }

  Edge root_;
  std::vector<PendingNode> pending_;  // in the order of recording
  std::vector<Slot*> inputs_;         // for each edge of each pending
  std::vector<Tensor> wanted_;
  std::unordered_map<const void*, Slot, std::hash<const void*>, std::equal_to<>,
                     Recycler<std::pair<const void* const, Slot>>>
      slots_;
  std::vector<char> needs_;  // for Context::needs_grad, reused from rule to rule
};

Tensor seed_for(std::string_view op, const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    require(output.numel() == 1, op, ": a tensor of shape ", output.shape(),
            " needs a gradient to start from; pass one, or reduce the tensor with sum() or mean()");
    return ones_like(output);
  }
  require(given.shape() == output.shape() && given.device() == output.device(), op,
          ": the gradient to start from must be ", output.shape(), " on ", output.device(), ", got ", given.shape(),
          " on ", given.device());
  return given.to(output.dtype());
}

// A leaf's gradient must have the leaf's layout, and a storage that nothing else uses. Copies `grad` unless it does.
Tensor as_leaf_gradient(const Tensor& leaf, const Tensor& grad) {
  const Array& array = array_of(grad);
  const Shape layout = array_of(leaf).layout();
  return wrap(is_unshared(grad) && array.is_dense(layout) && array.bytes() == array.storage->bytes
                  ? array
                  : copy_of(array, layout));
}

}  // namespace

void add_into(const Array& sum, const Array& term) {
  backend(sum).map(MapOp::Add, compute_type(sum.dtype), sum, {sum, term});
}

}  // namespace detail

void Tensor::backward(const Tensor& grad, const BackwardOptions& options) const {
  const Tensor seed = detail::seed_for("backward", *this, grad);
  detail::BackwardPass pass("backward", *this, {});
  pass.run(seed, options.retain_graph, false);

  // The leaves change only once nothing more can fail.
  for (const Tensor& leaf : pass.wanted()) {
    Tensor& result = pass.grad_of(leaf);
    if (!result.defined()) continue;
    detail::require(result.dtype() == leaf.dtype() && result.device() == leaf.device(),
                    "backward: a parameter has changed its dtype or device since the forward pass");
    result = detail::as_leaf_gradient(leaf, result);
  }
  const NoGrad no_grad;
  for (const Tensor& leaf : pass.wanted()) {
    const Tensor& result = pass.grad_of(leaf);
    if (!result.defined()) continue;
    const Tensor sum = leaf.grad();
    detail::store_grad(leaf, sum.defined() ? sum.add_(result) : result);
  }
}

Gradients grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options) {
  detail::require(!inputs.empty(), "grad: there are no inputs");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    detail::require(inputs[i].requires_grad(), "grad: input ", i,
                    " does not require a gradient; call requires_grad_() on it before the forward pass");
  }
  const Tensor seed = detail::seed_for("grad", output, options.grad_output);
  detail::BackwardPass pass("grad", output, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    detail::require(options.allow_unused || pass.reaches(inputs[i]), "grad: the output does not depend on input ", i,
                    "; pass .allow_unused = true if that is expected");
  }
  pass.run(options.create_graph ? seed : seed.detach(), options.retain_graph.value_or(options.create_graph),
           options.create_graph);
  Gradients results;
  for (const Tensor& input : inputs) {
    const Tensor& result = pass.grad_of(input);
    results.push_back(result.defined() || !pass.reaches(input) ? result : zeros_like(input));
  }
  return results;
}

}  // namespace hem

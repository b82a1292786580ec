#include <algorithm>
#include <atomic>
#include <hem/ops/math.hpp>
#include <utility>

#include "autograd/src/node.hpp"

namespace hem {
namespace {

thread_local bool grad_enabled = true;
thread_local bool detecting_anomalies = false;

// Destroying a node releases the nodes before it, which calls this again. The inner calls only add to a list, and the
// outermost one works through it.
void free_node(detail::Node* node) {
  static thread_local detail::Node* to_free = nullptr;
  static thread_local bool freeing = false;
  node->next_to_free = std::exchange(to_free, node);
  if (std::exchange(freeing, true)) return;
  while (to_free != nullptr) {
    detail::Node* next = std::exchange(to_free, to_free->next_to_free);
    std::destroy_at(next);
    detail::recycle(next, sizeof(detail::Node));
  }
  freeing = false;
}

// A view of a view points to the first tensor, unless the one in between is a leaf that requires a gradient.
void mark_as_view(const detail::TensorHandle& view, const detail::TensorHandle& parent) {
  const bool is_origin = parent->base.expired() || (!parent->node && requires_grad(parent));
  view->base = is_origin ? parent : parent->base;
  view->is_view = true;
  ++view->array.storage->views;
}

// Whether the handle is as good as a new one: nobody else has it, it is no view, and it has no place on the tape.
bool is_fresh(const detail::TensorHandle& handle) {
  return handle.use_count() == 1 && !handle->is_view && !requires_grad(handle) &&
         !read_state(handle, &detail::TensorImpl::grad).defined();
}

bool has_nan(const Tensor& tensor) {
  if (!tensor.defined() || !is_floating_point(tensor.dtype())) return false;
  const DetectAnomaly paused(false);
  return (tensor != tensor).sum().item<bool>();
}

}  // namespace

bool is_grad_enabled() { return grad_enabled; }
GradMode::GradMode(bool enabled) : previous_(std::exchange(grad_enabled, enabled)) {}
GradMode::~GradMode() { grad_enabled = previous_; }
DetectAnomaly::DetectAnomaly(bool enabled) : previous_(std::exchange(detecting_anomalies, enabled)) {}
DetectAnomaly::~DetectAnomaly() { detecting_anomalies = previous_; }

namespace detail {

bool is_detecting_anomalies() { return detecting_anomalies; }

bool made_nan(const std::vector<Tensor>& results, const std::vector<Tensor>& sources) {
  return std::ranges::any_of(results, has_nan) && std::ranges::none_of(sources, has_nan);
}

Edge::Edge(const Tensor& input) {
  if (!input.defined()) return;
  const TensorHandle& handle = TensorAccess::handle(input);
  node = handle->node;
  if (!node && requires_grad(handle)) leaf = TensorAccess::tensor(handle);
  shape = handle->array.shape;
  dtype = handle->array.dtype;
  device = handle->array.device();
}

// An in-place op can give the tensor a later node, which leads here: holding its handle would then close a cycle. A
// parameter cannot get one, and its own handle shows whether it has moved.
SavedTensor::SavedTensor(const Tensor& tensor) {
  if (!tensor.defined()) return;
  const TensorHandle& handle = TensorAccess::handle(tensor);
  tensor_ = handle->node            ? attach(handle->array, handle->node)
            : requires_grad(handle) ? TensorAccess::tensor(handle)
                                    : tensor.detach();
  storage_ = handle->array.storage;
  version_ = handle->array.storage->version;
}

void SavedTensor::take_copy() {
  if (tensor_.defined() && array_of(tensor_).storage->version == version_) *this = SavedTensor(tensor_.clone());
}

void SavedTensor::require_unchanged(const std::string& op) const {
  if (!tensor_.defined()) return;
  const Array& array = array_of(tensor_);
  const bool moved = storage_.owner_before(array.storage) || array.storage.owner_before(storage_);
  require(!moved && array.storage->version == version_, "backward: a tensor of shape ", array.shape, " that ", op,
          " saved has been changed since, in place or by an optimizer step; call backward() before the change, or "
          "change a clone()");
}

std::shared_ptr<Node> Node::make(std::string_view name, BackwardRule rule) {
  static std::atomic<std::uint64_t> recorded = 0;
  std::shared_ptr<Node> node(new (take_recycled(sizeof(Node))) Node, free_node, Recycler<Node>());
  node->name = name;
  node->number = ++recorded;
  node->rule = std::move(rule);
  return node;
}

void set_node(const TensorHandle& output, std::shared_ptr<Node> node) {
  output->node = std::move(node);
  output->requires_grad.set(output, true);
}

Tensor attach(const Array& array, std::shared_ptr<Node> node) {
  Tensor result = wrap(array);
  set_node(TensorAccess::handle(result), std::move(node));
  return result;
}

}  // namespace detail

const Tensor& Context::saved(std::size_t index) const {
  detail::require(index < node_->saved.size(), node_->name, ": the backward rule asks for saved tensor ", index,
                  ", but record was given ", node_->saved.size());
  return node_->saved[index].tensor();
}

Tensor Context::output() const {
  detail::require(node_->output.tensor().defined(), node_->name,
                  ": the backward rule asks for the output, but keep_output is false");
  node_->output.require_unchanged(node_->name);
  return grad_enabled ? detail::attach(detail::array_of(node_->output.tensor()), node_) : node_->output.tensor();
}

bool Context::needs_grad(std::size_t input) const {
  input_shape(input);
  return needs_grad_[input] != 0;
}

const Shape& Context::input_shape(std::size_t input) const {
  detail::require(input < node_->edges.size(), node_->name, ": the backward rule asks about input ", input,
                  ", but record was given ", node_->edges.size());
  return node_->edges[input].shape;
}

bool detail::needs_record(const Tensor& input) {
  return (grad_enabled && input.requires_grad()) || detecting_anomalies;
}

Tensor detail::record_op(std::string_view name, Tensor result, const RecordView& options, BackwardRule&& rule) {
  const auto& [inputs, saved, differentiable, keep_output] = options;
  require(result.defined() && rule, name, ": record needs a defined result and a backward rule");
  if (detecting_anomalies) {
    require(!made_nan({result}, {inputs.begin(), inputs.end()}), "anomaly: ", name,
            " made a NaN in its result of shape ", result.shape());
  }
  if (!is_fresh(TensorAccess::handle(result))) result = result.detach();
  const TensorHandle& output = TensorAccess::handle(result);
  const auto parent = std::ranges::find_if(
      inputs, [&](const Tensor& input) { return input.defined() && array_of(input).storage == output->array.storage; });
  if (parent != inputs.end()) mark_as_view(output, TensorAccess::handle(*parent));
  if (!grad_enabled || !is_floating_point(output->array.dtype) || std::ranges::none_of(inputs, &Tensor::requires_grad))
    return result;

  std::shared_ptr<Node> node = Node::make(name, std::move(rule));
  node->edges = decltype(Node::edges)(inputs.begin(), inputs.end());
  node->saved = decltype(Node::saved)(saved.begin(), saved.end());
  if (keep_output) node->output = SavedTensor(result);
  node->differentiable = differentiable;
  node->makes_view = parent != inputs.end();
  set_node(output, std::move(node));
  return result;
}

Tensor record(std::string_view name, Tensor result, const RecordOptions& options, BackwardRule rule) {
  if (detail::Tracer* tracer = detail::Tracer::current()) {
    tracer->on_own_kernel(result);
    return result;
  }
  return detail::record_op(name, std::move(result),
                           {.inputs = options.inputs,
                            .saved = options.saved,
                            .differentiable = options.differentiable,
                            .keep_output = options.keep_output},
                           std::move(rule));
}

}  // namespace hem

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

TensorOrScalar::TensorOrScalar(Tensor tensor) : tensor_(std::move(tensor)) {
  TensorAccess::handle(tensor_);  // throws for an undefined tensor, which would otherwise pass for the number 0
}

namespace {

// The array of a tensor whose sizes host code is about to learn.
const Array& measured(const Tensor& tensor, std::optional<int64_t> axis = std::nullopt) {
  if (Tracer* tracer = Tracer::current()) tracer->on_size_read(tensor, axis);
  return array_of(tensor);
}

}  // namespace

Shape Tensor::shape() const { return measured(*this).shape; }
Shape Tensor::strides() const { return measured(*this).strides; }
int64_t Tensor::size(int64_t axis) const {
  axis = checked_axis("size", axis, dim());
  return measured(*this, axis).shape[axis];
}
int64_t Tensor::dim() const { return array_of(*this).rank(); }
int64_t Tensor::numel() const { return measured(*this).numel(); }
DType Tensor::dtype() const { return array_of(*this).dtype; }
Device Tensor::device() const { return array_of(*this).device(); }
TensorOptions Tensor::options() const { return {.dtype = dtype(), .device = device()}; }
bool Tensor::is_contiguous(MemoryFormat format) const { return array_of(*this).is_dense(layout_of(format, dim())); }

Shape detail::layout_of(MemoryFormat format, int64_t rank) {
  switch (format) {
    case MemoryFormat::Contiguous:
      return row_major(rank);
    case MemoryFormat::ChannelsLast:
      return channels_last(rank);
  }
  unhandled("MemoryFormat", format);
}

Scalar Tensor::scalar() const {
  require(numel() == 1, "item: needs a tensor with one element, got shape ", array_of(*this).shape);
  if (is_floating_point(dtype())) return to_vector<double>().front();
  return to_vector<int64_t>().front();
}

void Tensor::read(void* target, DType dtype) const {
  if (Tracer* tracer = Tracer::current()) tracer->on_value_read(*this);
  read_back(target, array_of(*this), dtype);
}

void* Tensor::raw_data(DType dtype, MemoryFormat format, bool writes) const {
  if (Tracer* tracer = Tracer::current()) tracer->on_own_kernel(*this);
  const Array& array = array_of(*this);
  const char* op = writes ? "mutable_data" : "data";
  require(array.dtype == dtype, op, ": asked for ", dtype, ", but the tensor is ", array.dtype);
  require(is_contiguous(format), op, ": the tensor is not ",
          format == MemoryFormat::Contiguous ? "row-major" : "channels-last", " (shape ", array.shape, ", strides ",
          array.strides, "); read it with elements<T>(format), or keep the result of contiguous(format)");
  if (writes) {
    require_writable(op, *this);
    array.count_write();
  }
  return array.data();
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  if (is_tracing()) return traced("to", {*this}, {{"dtype", dtype}});
  return record_builtin(
      "to", wrap(to_dtype(array_of(*this), dtype)), {.inputs = {*this}},
      [from = this->dtype()](const Tensor& grad, const Context&) { return Gradients{grad.to(from)}; });
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  if (is_tracing()) return traced("to_device", {*this}, {}, device);
  return record_builtin(
      "to", wrap(to_device(array_of(*this), device)), {.inputs = {*this}},
      [from = this->device()](const Tensor& grad, const Context&) { return Gradients{grad.to(from)}; });
}

namespace {

Tensor copy_in_layout(const Tensor& x, const Shape& layout) {
  return record_builtin("clone", wrap(copy_of(array_of(x), layout)), {.inputs = {x}},
                        [](const Tensor& grad, const Context&) { return Gradients{grad}; });
}

}  // namespace

Tensor Tensor::contiguous(MemoryFormat format) const {
  if (is_tracing()) return traced("contiguous", {*this}, {{"format", format}});
  return is_contiguous(format) ? *this : copy_in_layout(*this, layout_of(format, dim()));
}

Tensor Tensor::clone() const {
  if (is_tracing()) return traced("clone", {*this});
  return copy_in_layout(*this, array_of(*this).layout());
}

bool Tensor::requires_grad() const {
  return impl_ && detail::requires_grad(StandIns::current() ? TensorAccess::handle(*this) : impl_);
}
bool Tensor::is_leaf() const { return impl_of(*this).node == nullptr; }

Tensor Tensor::detach() const {
  if (is_tracing()) return traced("detach", {*this});
  return wrap(array_of(*this));
}

Tensor Tensor::requires_grad_(bool requires_grad) const {
  require(requires_grad || is_leaf(), "requires_grad_: only a leaf can stop requiring a gradient; use detach()");
  require(!requires_grad || is_floating_point(dtype()),
          "requires_grad_: only floating-point tensors have gradients, got ", dtype());
  impl_->requires_grad.set(impl_, requires_grad);
  return *this;
}

Tensor Tensor::grad() const { return read_state(TensorAccess::handle(*this), &TensorImpl::grad); }

void Tensor::retain_grad() const {
  const std::shared_ptr<Node>& node = impl_of(*this).node;
  require(requires_grad(), "retain_grad: the tensor does not require a gradient");
  if (node) node->retainer = impl_;
}

RemovableHandle Tensor::register_hook(Hook<Tensor> hook) const {
  if (Tracer* tracer = Tracer::current()) tracer->on_own_kernel(*this);
  const std::shared_ptr<Node>& node = impl_of(*this).node;
  require(requires_grad(), "register_hook: the tensor does not require a gradient, so the hook would never run");
  return node ? node->hooks.add(node, std::move(hook)) : impl_->hooks.add(impl_, std::move(hook));
}

void detail::store_grad(const Tensor& tensor, Tensor grad) {
  const TensorHandle& handle = TensorAccess::handle(tensor);
  handle->grad.set(handle, std::move(grad));
}

void detail::clear_grad(const Tensor& parameter, const ZeroGradOptions& options) {
  if (options.set_to_none) return store_grad(parameter, {});
  if (const Tensor grad = parameter.grad(); grad.defined()) grad.zero_();
}

void Tensor::set_grad(const Tensor& grad) const {
  if (!grad.defined()) return store_grad(*this, {});
  require(grad.shape() == shape() && grad.dtype() == dtype() && grad.device() == device(),
          "set_grad: the gradient must be ", dtype(), " ", shape(), " on ", device(), ", got ", grad.dtype(), " ",
          grad.shape(), " on ", grad.device());
  store_grad(*this, wrap(copy_of(array_of(grad), impl_->array.layout())));
}

}  // namespace hem

#include "autograd/src/op.hpp"
#include "training/src/capture/captured_graph.hpp"

namespace hem {

using namespace detail;

void detail::watch_handle(const std::shared_ptr<TensorImpl>& handle, bool is_new) {
  Recording* recording = Recording::active();
  if (recording != nullptr && handle->array.defined() && handle->array.device().is_cuda())
    recording->watch(handle, is_new);
}

TensorOrScalar::TensorOrScalar(Tensor tensor) : tensor_(std::move(tensor)) { TensorAccess::handle(tensor_); }

Shape Tensor::shape() const { return array_of(*this).shape; }
Shape Tensor::strides() const { return array_of(*this).strides; }
int64_t Tensor::size(int64_t axis) const { return array_of(*this).shape[checked_axis("size", axis, dim())]; }
int64_t Tensor::dim() const { return array_of(*this).rank(); }
int64_t Tensor::numel() const { return array_of(*this).numel(); }
DType Tensor::dtype() const { return array_of(*this).dtype; }
Device Tensor::device() const { return array_of(*this).device(); }
TensorOptions Tensor::options() const { return {.dtype = dtype(), .device = device()}; }
bool Tensor::is_contiguous() const { return array_of(*this).is_contiguous(); }

Scalar Tensor::scalar() const {
  require(numel() == 1, "item: needs a tensor with one element, got shape ", array_of(*this).shape);
  if (is_floating_point(dtype())) return to_vector<double>().front();
  return to_vector<int64_t>().front();
}

void Tensor::read(void* target, DType dtype) const {
  refuse_in_capture("reading a value back to the host");
  const Array rows = detail::contiguous(to_dtype(array_of(*this), dtype));
  backend(rows).download(target, rows.data(), rows.bytes());
}

void* Tensor::raw_data(DType dtype, bool writes) const {
  const Array& array = array_of(*this);
  const char* op = writes ? "mutable_data" : "data";
  require(array.dtype == dtype, op, ": asked for ", dtype, ", but the tensor is ", array.dtype);
  require(array.is_contiguous(), op, ": the tensor is not row-major (shape ", array.shape, ", strides ", array.strides,
          "); call contiguous() first");
  if (writes) require_writable(op, *this);
  void* data = array.data();  // first, so that a captured step sees the version change
  if (writes) count_write(*this);
  return data;
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  return record("to", wrap(to_dtype(array_of(*this), dtype)), builtin({*this}),
                [from = this->dtype()](const Tensor& grad, const Context&) { return Gradients{grad.to(from)}; });
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  return record("to", wrap(to_device(array_of(*this), device)), builtin({*this}),
                [from = this->device()](const Tensor& grad, const Context&) { return Gradients{grad.to(from)}; });
}

namespace {

Tensor copy_in_layout(const Tensor& x, const Shape& layout) {
  return record("clone", wrap(copy_of(array_of(x), layout)), builtin({x}),
                [](const Tensor& grad, const Context&) { return Gradients{grad}; });
}

}  // namespace

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : copy_in_layout(*this, row_major(dim())); }
Tensor Tensor::clone() const { return copy_in_layout(*this, array_of(*this).layout()); }

bool Tensor::requires_grad() const { return impl_ && impl_->requires_grad; }
bool Tensor::is_leaf() const { return impl_of(*this).node == nullptr; }

Tensor Tensor::detach() const { return wrap(array_of(*this)); }

Tensor Tensor::requires_grad_(bool requires_grad) const {
  require(requires_grad || is_leaf(), "requires_grad_: only a leaf can stop requiring a gradient; use detach()");
  require(!requires_grad || is_floating_point(dtype()),
          "requires_grad_: only floating-point tensors have gradients, got ", dtype());
  impl_->requires_grad = requires_grad;
  return *this;
}

// A captured step that reads a gradient before it has set one must find the same one there at each replay.
Tensor Tensor::grad() const {
  const TensorImpl& impl = impl_of(*this);
  if (Recording* recording = Recording::active(); recording != nullptr && recording->is_first_mention(&impl)) {
    recording->before_replay([tensor = *this, seen = std::weak_ptr(array_or_none(impl.grad).storage)] {
      require(array_or_none(impl_of(tensor).grad).storage == seen.lock(), "capture: the gradient of a tensor of shape ",
              tensor.shape(),
              " is not the one that the step was recorded with; begin the step with zero_grad(), or to add up "
              "several steps, clear it with zero_grad({.set_to_none = false})");
    });
  }
  return impl.grad;
}

void detail::store_grad(const Tensor& tensor, Tensor grad) {
  if (Recording* recording = Recording::active()) {
    recording->is_first_mention(&impl_of(tensor));
    recording->before_replay([tensor, recorded = tensor.requires_grad()] {
      require(tensor.requires_grad() == recorded, "capture: a parameter of shape ", array_of(tensor).shape,
              " has been frozen or thawed since the step was recorded; call capture again");
    });
    recording->after_replay([tensor, grad] { impl_of(tensor).grad = grad; });
  }
  impl_of(tensor).grad = std::move(grad);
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

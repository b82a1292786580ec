#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

void detail::require_writable(std::string_view op, const Tensor& target) {
  const TensorHandle& handle = TensorAccess::handle(target);
  const TensorHandle base = handle->base.lock();
  require(!is_grad_enabled() || !(requires_grad(handle) || (base && requires_grad(base))), op,
          ": in-place ops are not recorded, and the target or its base requires a gradient; write a = a + b, or change "
          "it under NoGrad");
  require(!handle->array.repeats_elements(), op,
          ": the target is an expanded view, whose elements share memory; clone() it first");
  handle->array.storage->require_writable(op);
}

namespace {

// The source's elements, safe to read while the target is written.
Array source_for(std::string_view op, const Tensor& target, const Tensor& source) {
  require(!is_grad_enabled() || !source.requires_grad(), op,
          ": in-place ops are not recorded, and the operand requires a gradient; write a = a + b, or detach() it");
  const Array& to = array_of(target);
  const Array& from = array_of(source);
  require(broadcast_shapes(op, to.shape, from.shape) == to.shape, op, ": shape ", from.shape,
          " does not broadcast to the target's ", to.shape);
  return from.storage->overlaps(*to.storage) ? copy_of(from, from.layout()) : to_device(from, to.device());
}

Tensor update(std::string_view name, MapOp op, const Tensor& target, const TensorOrScalar& other) {
  require_writable(name, target);
  const Array& array = array_of(target);
  const DType promoted = result_type({target, other});
  const DType dtype = op == MapOp::Divide ? floating_type(promoted) : promoted;
  require(is_floating_point(dtype) == is_floating_point(array.dtype) &&
              (dtype == DType::Bool) == (array.dtype == DType::Bool),
          name, ": the result is ", dtype, ", which a target of ", array.dtype, " cannot hold; write a = a + b");
  require(op != MapOp::Subtract || dtype != DType::Bool, name, ": bools cannot be subtracted; use !=");
  const ProfileScope scope(name, array.shape);
  Array source;
  if (other.tensor().defined()) {
    require_same_device(name, target, other.tensor());
    source = source_for(name, target, other.tensor());
  }
  backend(array).map(op, compute_type(dtype), array,
                     {array, source.defined() ? Operand(source) : Operand(other.scalar())});
  array_of(target).count_write();
  return target;
}

}  // namespace

Tensor Tensor::copy_(const Tensor& source) const {
  require_writable("copy_", *this);
  assign(array_of(*this), source_for("copy_", *this, source));
  array_of(*this).count_write();
  return *this;
}

Tensor Tensor::fill_(Scalar value) const {
  require_writable("fill_", *this);
  require(value.fits(dtype()), "fill_: the value ", value, " does not fit ", dtype());
  const ProfileScope scope("fill_", array_of(*this).shape);
  fill(array_of(*this), value);
  array_of(*this).count_write();
  return *this;
}

Tensor Tensor::zero_() const { return fill_(0); }
Tensor Tensor::add_(const TensorOrScalar& other) const { return update("add_", MapOp::Add, *this, other); }
Tensor Tensor::sub_(const TensorOrScalar& other) const { return update("sub_", MapOp::Subtract, *this, other); }
Tensor Tensor::mul_(const TensorOrScalar& other) const { return update("mul_", MapOp::Multiply, *this, other); }
Tensor Tensor::div_(const TensorOrScalar& other) const { return update("div_", MapOp::Divide, *this, other); }

Tensor operator+=(const Tensor& target, const TensorOrScalar& other) { return target.add_(other); }
Tensor operator-=(const Tensor& target, const TensorOrScalar& other) { return target.sub_(other); }
Tensor operator*=(const Tensor& target, const TensorOrScalar& other) { return target.mul_(other); }
Tensor operator/=(const Tensor& target, const TensorOrScalar& other) { return target.div_(other); }

}  // namespace hem

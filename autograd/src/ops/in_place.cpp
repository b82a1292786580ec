// In-place ops. Where the target or an operand requires a gradient, the op is recorded: the target's handle gets a new
// node, whose edge leads to the old one. A view has a node of its own, which would not learn of that, so views refuse.

#include <algorithm>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

void require_own_elements(std::string_view op, const Array& target) {
  require(!target.repeats_elements(), op,
          ": the target is an expanded view, whose elements share memory; clone() it first");
  target.storage->require_writable(op);
}

bool shows_on_tape(const TensorHandle& handle) {
  const TensorHandle base = handle->base.lock();
  return requires_grad(handle) || (base && requires_grad(base));
}

// Throws unless the op may write to the target, and tells whether it must be recorded.
bool check_target(std::string_view op, const Tensor& target, std::initializer_list<Tensor> operands) {
  const TensorHandle& handle = TensorAccess::handle(target);
  require_own_elements(op, handle->array);
  if (!is_grad_enabled() || !is_floating_point(target.dtype())) return false;
  if (!shows_on_tape(handle) && std::ranges::none_of(operands, &Tensor::requires_grad)) return false;
  require(handle->node || !requires_grad(handle), op,
          ": the target is a leaf that requires a gradient; write a = a + b, or change it under NoGrad");
  require(handle->base.expired(), op,
          ": the target is a view, and an in-place op on one cannot be recorded; write a = a + b, build the result "
          "with cat or where, or change it under NoGrad");
  require(handle->array.storage->views == (handle->is_view ? 1 : 0), op,
          ": the target has a view, whose gradient would miss the change; write a = a + b, or clone() the view. A "
          "temporary "
          "view in the same statement counts too, so compute the right side in a statement of its own");
  return true;
}

void require_broadcast(std::string_view op, const Tensor& target, const Tensor& source) {
  require(broadcast_shapes(op, target.shape(), source.shape()) == target.shape(), op, ": shape ", source.shape(),
          " does not broadcast to the target's ", target.shape());
}

bool overlap(const Tensor& a, const Tensor& b) { return array_of(a).storage->overlaps(*array_of(b).storage); }

// The source's elements, safe to read while the target is written.
Array source_for(const Tensor& target, const Tensor& source) {
  const Array& from = array_of(source);
  return overlap(target, source) ? copy_of(from, from.layout()) : to_device(from, target.device());
}

// The dtype of the arithmetic, once the operands are known to suit the target.
DType checked_dtype(std::string_view name, MapOp op, const Tensor& target, const TensorOrScalar& other) {
  const DType promoted = result_type({target, other});
  const DType dtype = op == MapOp::Divide || op == MapOp::Lerp ? floating_type(promoted) : promoted;
  require(is_floating_point(dtype) == is_floating_point(target.dtype()) &&
              (dtype == DType::Bool) == (target.dtype() == DType::Bool),
          name, ": the result is ", dtype, ", which a target of ", target.dtype(), " cannot hold; write a = a + b");
  require(op != MapOp::Subtract || dtype != DType::Bool, name, ": bools cannot be subtracted; use !=");
  if (other.tensor().defined()) {
    require_same_device(name, target, other.tensor());
    require_broadcast(name, target, other.tensor());
  }
  return dtype;
}

// target = op(target, first, second), unseen by the tape.
Tensor write(std::string_view name, MapOp op, DType dtype, const Tensor& target, const TensorOrScalar& first,
             const TensorOrScalar& second = 0) {
  const Array& array = array_of(target);
  const ProfileScope scope(name, array.shape);
  Array sources[2];
  const auto operand = [&](Array& source, const TensorOrScalar& given) {
    return given.tensor().defined() ? Operand(source = source_for(target, given.tensor())) : Operand(given.scalar());
  };
  backend(array).map(op, compute_type(dtype), array, {array, operand(sources[0], first), operand(sources[1], second)});
  array.count_write();
  return target;
}

// Runs `change`, which writes the target's elements, and puts the target on the tape in the place of `result`.
template <class Change>
Tensor rewrite(const Tensor& target, const Tensor& result, const Change& change) {
  const TensorHandle& handle = TensorAccess::handle(target);
  const std::shared_ptr<Node> old = handle->node;
  for (Node* maker = old.get(); maker != nullptr; maker = maker->makes_view ? maker->edges[0].node.get() : nullptr) {
    if (maker->output_may_change) maker->output.take_copy();
  }
  change();
  set_node(handle, impl_of(result).node);
  if (old && old->retainer.lock() == handle) handle->node->retainer = std::exchange(old->retainer, {});
  return target;
}

// For target = kept * target + sign * source, whose rule needs no values.
template <class Change>
Tensor rewrite_linearly(std::string_view name, const Tensor& target, bool kept, int sign, const Tensor& source,
                        const Change& change) {
  const DetectAnomaly paused(false);  // the elements are still the old ones
  const TensorOptions options = source.defined() ? source.options() : target.options();
  const auto rule = [=](const Tensor& grad, const Context& context) {
    Gradients results(2);
    if (context.needs_grad(0)) results[0] = kept ? grad : zeros_like(grad);
    if (context.needs_grad(1)) {
      const Tensor share = sum_to(grad, context.input_shape(1)).to(options.dtype.value_or(grad.dtype()));
      results[1] = (sign < 0 ? -share : share).to(options.device);
    }
    return results;
  };
  return rewrite(target, record_builtin(name, target.detach(), {.inputs = {target, source}}, rule), change);
}

// For any other op. `formula` is its out-of-place form, which takes each tensor through `spared`: that copies what the
// rule may read and the write would change.
template <class Formula>
Tensor rewrite_by(const Tensor& target, bool rule_reads_target, const Formula& formula) {
  const auto spared = [&](const TensorOrScalar& operand) {
    const Tensor& tensor = operand.tensor();
    return tensor.defined() && overlap(target, tensor) ? TensorOrScalar(tensor.clone()) : operand;
  };
  const Tensor result = formula(rule_reads_target ? target.clone() : target, spared).to(target.dtype());
  return rewrite(target, result, [&] { finish_write(target, array_of(result)); });
}

Tensor overwrite(const Tensor& target, const Tensor& values) { return Tracer::current()->overwrite(target, values); }

Tensor add(std::string_view name, MapOp op, const Tensor& target, const TensorOrScalar& other) {
  if (is_tracing()) return overwrite(target, op == MapOp::Add ? target + other : target - other);
  const bool records = check_target(name, target, {other.tensor()});
  const DType dtype = checked_dtype(name, op, target, other);
  const auto change = [&] { return write(name, op, dtype, target, other); };
  return records ? rewrite_linearly(name, target, /*kept=*/true, op == MapOp::Add ? 1 : -1, other.tensor(), change)
                 : change();
}

Tensor scale(std::string_view name, MapOp op, const Tensor& target, const TensorOrScalar& other) {
  if (is_tracing()) return overwrite(target, op == MapOp::Multiply ? target * other : target / other);
  const bool records = check_target(name, target, {other.tensor()});
  const DType dtype = checked_dtype(name, op, target, other);
  if (!records) return write(name, op, dtype, target, other);
  return rewrite_by(target, other.tensor().requires_grad(), [&](const Tensor& old, const auto& spared) {
    return op == MapOp::Multiply ? old * spared(other) : old / spared(other);
  });
}

}  // namespace

void detail::require_writable(std::string_view op, const Tensor& target) {
  if (Tracer* tracer = Tracer::current()) tracer->on_own_kernel(target);
  const TensorHandle& handle = TensorAccess::handle(target);
  require(!is_grad_enabled() || !shows_on_tape(handle), op,
          ": this change is not recorded, and the target or its base requires a gradient; make a new tensor, or change "
          "it under NoGrad");
  require_own_elements(op, handle->array);
}

Tensor Tensor::copy_(const Tensor& source) const {
  if (is_tracing()) return overwrite(*this, source.to(device()).clone());
  const bool records = check_target("copy_", *this, {source});
  require_broadcast("copy_", *this, source);
  const auto change = [&] {
    assign(array_of(*this), source_for(*this, source));
    array_of(*this).count_write();
    return *this;
  };
  return records ? rewrite_linearly("copy_", *this, /*kept=*/false, 1, source, change) : change();
}

Tensor Tensor::fill_(Scalar value) const {
  if (is_tracing()) return overwrite(*this, full_like(*this, value));
  const bool records = check_target("fill_", *this, {});
  require(value.fits(dtype()), "fill_: the value ", value, " does not fit ", dtype());
  const auto change = [&] {
    const ProfileScope scope("fill_", array_of(*this).shape);
    fill(array_of(*this), value);
    array_of(*this).count_write();
    return *this;
  };
  return records ? rewrite_linearly("fill_", *this, /*kept=*/false, 1, {}, change) : change();
}

Tensor Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight) const {
  if (is_tracing()) return overwrite(*this, lerp(end, weight));
  const bool records = check_target("lerp_", *this, {end, weight.tensor()});
  const DType dtype = promote_types(checked_dtype("lerp_", MapOp::Lerp, *this, end),
                                    checked_dtype("lerp_", MapOp::Lerp, *this, weight));
  if (!records) return write("lerp_", MapOp::Lerp, dtype, *this, end, weight);
  return rewrite_by(*this, weight.tensor().requires_grad(), [&](const Tensor& old, const auto& spared) {
    return old.lerp(spared(end).tensor(), spared(weight));
  });
}

Tensor Tensor::zero_() const { return fill_(0); }
Tensor Tensor::add_(const TensorOrScalar& other) const { return add("add_", MapOp::Add, *this, other); }
Tensor Tensor::sub_(const TensorOrScalar& other) const { return add("sub_", MapOp::Subtract, *this, other); }
Tensor Tensor::mul_(const TensorOrScalar& other) const { return scale("mul_", MapOp::Multiply, *this, other); }
Tensor Tensor::div_(const TensorOrScalar& other) const { return scale("div_", MapOp::Divide, *this, other); }

Tensor operator+=(const Tensor& target, const TensorOrScalar& other) { return target.add_(other); }
Tensor operator-=(const Tensor& target, const TensorOrScalar& other) { return target.sub_(other); }
Tensor operator*=(const Tensor& target, const TensorOrScalar& other) { return target.mul_(other); }
Tensor operator/=(const Tensor& target, const TensorOrScalar& other) { return target.div_(other); }

}  // namespace hem

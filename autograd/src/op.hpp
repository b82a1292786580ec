#pragma once

// What the built-in ops share. An op checks its arguments, calls the back end on Arrays, wraps the result as a Tensor,
// and records a backward rule.

#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "autograd/src/node.hpp"
#include "autograd/src/tensor_impl.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail {

// RecordOptions for a built-in op. Lists take the place of the vectors, so that recording allocates nothing for them.
struct BuiltinOptions {
  std::initializer_list<Tensor> inputs = {};
  std::initializer_list<Tensor> saved = {};
  bool keep_output = false;
};

// `hem::record` for a built-in op, whose rule can always be differentiated again. The tape runs a rule with gradients
// enabled only under `create_graph`, so a rule that has a fused kernel asks `is_grad_enabled()` which form to use.
inline Tensor record_builtin(std::string_view name, Tensor result, const BuiltinOptions& options, BackwardRule rule) {
  return record_op(name, std::move(result),
                   {.inputs = {options.inputs.begin(), options.inputs.size()},
                    .saved = {options.saved.begin(), options.saved.size()},
                    .differentiable = true,
                    .keep_output = options.keep_output},
                   std::move(rule));
}

// For `saved`: the gradient of `input` reads `tensor`, so that is saved only if `input` requires a gradient.
inline Tensor saved_if_needed_by(const Tensor& input, const Tensor& tensor) {
  return input.requires_grad() ? tensor : Tensor();
}

// Throws unless `first` is Float32 or Float64 and the others that are defined match its dtype and device.
void require_real(std::string_view op, const Tensor& first, std::initializer_list<Tensor> others = {});
void require_same_device(std::string_view op, const Tensor& a, const Tensor& b);
// An integer tensor as contiguous Int64.
Array index_array(std::string_view op, const Tensor& indices);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

// A tensor or a number, as an argument. It refers to the tensor without copying the handle, so it must not be kept.
struct OperandRef {
  OperandRef(const Tensor& tensor) : array(&array_of(tensor)) {}
  OperandRef(const TensorOrScalar& operand)
      : array(operand.tensor().defined() ? &array_of(operand.tensor()) : nullptr), number(operand.scalar()) {}
  template <std::convertible_to<Scalar> Number>
  OperandRef(Number number) : number(number) {}

  const Array* array = nullptr;
  Scalar number = 0;
};

// The dtype of an elementwise result, by PyTorch's rules of promotion.
DType result_type(std::initializer_list<OperandRef> operands);
// The dtype itself, or Float32 for integers and bools.
inline DType floating_type(DType dtype) { return is_floating_point(dtype) ? dtype : DType::Float32; }

// Runs an elementwise kernel, and records nothing. The arithmetic is in `compute_type(dtype)`. The result has the dtype
// `out` if that is given, and otherwise `dtype`.
Tensor elementwise(std::string_view name, MapOp op, DType dtype, std::initializer_list<OperandRef> operands,
                   std::optional<DType> out = std::nullopt);

// `elementwise` and then `sum_to(shape)`, without storing the values in between. `dtype` must be floating-point.
Tensor elementwise_sum(std::string_view name, MapOp op, DType dtype, std::initializer_list<OperandRef> operands,
                       const Shape& shape);

// Completes an in-place change. `written` is the tensor's own array, or a dense copy of it, which is then copied back.
inline void finish_write(const Tensor& target, const Array& written) {
  if (written.storage != array_of(target).storage) assign(array_of(target), written);
  array_of(target).count_write();
}

// Undoes broadcasting in a gradient: sums `x` over the axes that `shape` lacks or has as 1.
Tensor sum_to(Tensor x, const Shape& shape);
// For each of `rank` axes, 1 if the list names it and otherwise 0. An empty list names them all.
Shape axis_flags(std::string_view op, const Ints& axes, int64_t rank);

// `op` is a string literal, and names the caller if an index is out of range.
Tensor index_select(const char* op, const Tensor& x, int64_t axis, const Tensor& indices);

// The backward pass of a fused op under `create_graph`. `formula` is the same function, written in recorded ops, and
// the tape differentiates that. The first `input_count` saved tensors must be the op's inputs, in order.
Gradients differentiate_formula(const std::function<Tensor(const std::vector<Tensor>&)>& formula,
                                std::size_t input_count, const Tensor& grad, const Context& context);

}  // namespace hem::detail

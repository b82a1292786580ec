#pragma once

// What the built-in ops share.

#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "autograd/src/node.hpp"
#include "autograd/src/tensor_impl.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail {

// For an op whose rule is made of recorded ops. The lists live until the end of the call of `record` that it is made
// in, so that nothing is allocated for them.
struct Builtin {
  std::span<const Tensor> inputs;
  std::span<const Tensor> saved;
  bool keep_output;
};

inline Builtin builtin(const std::initializer_list<Tensor>& inputs, const std::initializer_list<Tensor>& saved = {},
                       bool keep_output = false) {
  return {{inputs.begin(), inputs.size()}, {saved.begin(), saved.size()}, keep_output};
}

template <std::same_as<Builtin> Options>
Tensor record(std::string_view name, Tensor result, const Options& options, BackwardRule rule) {
  return record_op(name, std::move(result), options.inputs, options.saved, true, options.keep_output, std::move(rule));
}

// Saves `tensor` only if `reader`'s gradient will read it.
inline Tensor saved_for(const Tensor& reader, const Tensor& tensor) {
  return reader.requires_grad() ? tensor : Tensor();
}

// Throws unless `first` is Float32 or Float64 and the others that are defined match its dtype and device.
void require_real(std::string_view op, const Tensor& first, std::initializer_list<Tensor> others = {});
void require_same_device(std::string_view op, const Tensor& a, const Tensor& b);
// An integer tensor as contiguous Int64.
Array index_array(std::string_view op, const Tensor& indices);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
// An operand that is only looked at during a call, so that no handle is copied.
struct OperandRef {
  OperandRef(const Tensor& tensor) : array(&array_of(tensor)) {}
  OperandRef(const TensorOrScalar& operand)
      : array(operand.tensor().defined() ? &array_of(operand.tensor()) : nullptr), number(operand.scalar()) {}
  template <std::convertible_to<Scalar> Number>
  OperandRef(Number number) : number(number) {}

  const Array* array = nullptr;
  Scalar number = 0;
};

DType result_type(std::initializer_list<OperandRef> operands);
// Float32 for integers and bools.
inline DType floating(DType dtype) { return is_floating_point(dtype) ? dtype : DType::Float32; }

// An elementwise op, not recorded. It computes in the compute type of `dtype`, and gives `out` or else `dtype`.
Tensor apply(std::string_view name, MapOp op, DType dtype, std::initializer_list<OperandRef> operands,
             std::optional<DType> out = std::nullopt);

// After a kernel has written to the tensor's elements, or to a dense copy of them.
inline void finish_write(const Tensor& target, const Array& written) {
  if (written.storage != array_of(target).storage) assign(array_of(target), written);
  array_of(target).count_write();
}

// The adjoint of broadcasting.
Tensor sum_to(Tensor x, const Shape& shape);
// A flag for each axis; all are set if the list is empty.
Shape axis_flags(std::string_view op, const Ints& axes, int64_t rank);

// `op` is a string literal, and names the caller if an index is out of range.
Tensor index_select(const char* op, const Tensor& x, int64_t axis, const Tensor& indices);

// For the rule of a fused kernel under `create_graph`: the gradients of a formula in recorded ops, whose arguments are
// the op's first saved tensors, one for each input.
Gradients differentiate(const std::function<Tensor(const std::vector<Tensor>&)>& formula, std::size_t inputs,
                        const Tensor& grad, const Context& context);

}  // namespace hem::detail

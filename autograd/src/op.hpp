#pragma once

// What the built-in ops share.

#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail {

// For an op whose rule is made of recorded ops and does not read the output.
inline RecordOptions builtin(std::vector<Tensor> inputs, std::vector<Tensor> saved = {}) {
  return {std::move(inputs), std::move(saved), true, false};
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
DType result_type(std::initializer_list<TensorOrScalar> operands);
// Float32 for integers and bools.
inline DType floating(DType dtype) { return is_floating_point(dtype) ? dtype : DType::Float32; }

// An elementwise op, not recorded. It computes in the compute type of `dtype`, and gives `out` or else `dtype`.
Tensor apply(std::string_view name, MapOp op, DType dtype, std::initializer_list<TensorOrScalar> operands,
             std::optional<DType> out = std::nullopt);

// The adjoint of broadcasting.
Tensor sum_to(const Tensor& x, const Shape& shape);
// A flag for each axis; all are set if the list is empty.
Shape axis_flags(std::string_view op, const Ints& axes, int64_t rank);

// `op` is a string literal, and names the caller if an index is out of range.
Tensor index_select(const char* op, const Tensor& x, int64_t axis, const Tensor& indices);

// For the rule of a fused kernel under `create_graph`: the gradients of a formula in recorded ops, whose arguments are
// the op's first saved tensors, one for each input.
Gradients differentiate(const std::function<Tensor(const std::vector<Tensor>&)>& formula, std::size_t inputs,
                        const Tensor& grad, const Context& context);

}  // namespace hem::detail

#include "autograd/src/op.hpp"

#include <algorithm>
#include <array>

namespace hem::detail {
namespace {

// Bools, then integers, then floating-point numbers.
int category(DType dtype) { return is_floating_point(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

void require_same_device(std::string_view op, const Array& a, const Array& b) {
  require(a.device() == b.device(), op, ": the tensors are on ", a.device(), " and ", b.device(),
          "; move one with to(device)");
}

// The shape that the operands broadcast to, and the layout of the first one that has this shape.
struct ResultForm {
  ResultForm(std::string_view name, std::initializer_list<OperandRef> operands) {
    const Array* first = nullptr;
    for (const OperandRef& operand : operands) {
      if (operand.array == nullptr) continue;
      if (first == nullptr) first = operand.array;
      require_same_device(name, *first, *operand.array);
      shape = broadcast_shapes(name, shape, operand.array->shape);
    }
    if (first == nullptr) fail(name, ": one operand must be a tensor");
    device = first->device();
    const auto* const model = std::ranges::find_if(operands, [&](const OperandRef& operand) {
      return operand.array != nullptr && operand.array->shape == shape && !operand.array->repeats_elements();
    });
    layout = model != operands.end() ? model->array->layout() : row_major(shape.rank());
  }

  Shape shape;
  Shape layout;
  Device device;
};

Array new_result(std::string_view name, std::initializer_list<OperandRef> operands, DType dtype) {
  // A shortcut for the commonest case, which matters to small tensors.
  const Array* first = operands.begin()->array;
  const auto is_alike = [first](const OperandRef& operand) {
    return operand.array == nullptr ||
           (operand.array->shape == first->shape && operand.array->device() == first->device());
  };
  if (first != nullptr && first->dtype == dtype && std::ranges::all_of(operands, is_alike) &&
      !first->repeats_elements())
    return first->empty_like();
  const ResultForm form(name, operands);
  return Array::empty(form.shape, dtype, form.device, form.layout);
}

// Operands that are left out are 0.
Operand operand_at(std::initializer_list<OperandRef> operands, std::size_t i) {
  if (i >= operands.size()) return Scalar(0);
  const OperandRef& given = operands.begin()[i];
  return given.array != nullptr ? Operand(*given.array) : Operand(given.number);
}

}  // namespace

void require_same_device(std::string_view op, const Tensor& a, const Tensor& b) {
  require_same_device(op, array_of(a), array_of(b));
}

void require_real(std::string_view op, const Tensor& first, std::initializer_list<Tensor> others) {
  require(first.dtype() == DType::Float32 || first.dtype() == DType::Float64, op, ": needs float32 or float64, got ",
          first.dtype(), "; convert it with to(DType::Float32)");
  for (const Tensor& other : others) {
    if (!other.defined()) continue;
    require_same_device(op, first, other);
    require(other.dtype() == first.dtype(), op, ": the tensors are ", first.dtype(), " and ", other.dtype(),
            "; convert one with to(dtype)");
  }
}

Array index_array(std::string_view op, const Tensor& indices) {
  require(category(indices.dtype()) == 1, op, ": labels and indices must be integers, got ", indices.dtype(),
          "; convert them with to(DType::Int64)");
  return contiguous(to_dtype(array_of(indices), DType::Int64));
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int64_t axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = result[result.rank() - shorter.rank() + axis];
    require(size == shorter[axis] || size == 1 || shorter[axis] == 1, op, ": shapes ", a, " and ", b,
            " do not broadcast; from the right, sizes must be equal or 1");
    if (size == 1) size = shorter[axis];
  }
  return result;
}

// The operands fall into three groups: tensors with axes, tensors of rank 0, and numbers. The first group decides,
// unless a later one has a higher category. So a uint8 tensor plus 1 is uint8, but plus 0.5 it is float32.
DType result_type(std::initializer_list<OperandRef> operands) {
  std::array<DType, 3> by_group{DType::Bool, DType::Bool, DType::Bool};
  for (const auto& [array, number] : operands) {
    DType& slot = by_group[array == nullptr ? 2 : array->rank() == 0 ? 1 : 0];
    slot = promote_types(slot, array != nullptr ? array->dtype : std::min(number.dtype(), DType::Float32));
  }
  return *std::ranges::max_element(by_group, {}, category);
}

Tensor elementwise(std::string_view name, MapOp op, DType dtype, std::initializer_list<OperandRef> operands,
                   std::optional<DType> out) {
  Array result = new_result(name, operands, out.value_or(dtype));
  const ProfileScope scope(name, result.shape);
  const auto operand = [&](std::size_t i) { return operand_at(operands, i); };
  // Floats hold bools exactly, and have vector kernels.
  const DType compute = dtype == DType::Bool ? DType::Float32 : compute_type(dtype);
  backend(result).map(op, compute, result, {operand(0), operand(1), operand(2), operand(3)});
  return TensorAccess::wrap(std::move(result));
}

Tensor elementwise_sum(std::string_view name, MapOp op, DType dtype, std::initializer_list<OperandRef> operands,
                       const Shape& shape) {
  const ResultForm terms(name, operands);
  if (terms.shape == shape) return elementwise(name, op, dtype, operands);
  const ProfileScope scope(name, terms.shape);
  const Array result = Array::empty(shape, dtype, terms.device);
  if (terms.shape.numel() == 0) {
    fill(result, 0);
    return wrap(result);
  }
  Shape keepdim_shape = shape;
  while (keepdim_shape.rank() < terms.shape.rank()) keepdim_shape.insert(0, 1);
  const auto operand = [&](std::size_t i) { return operand_at(operands, i); };
  backend(result).map_sum(op, compute_type(dtype), result.reshaped(keepdim_shape), terms.shape, terms.layout,
                          {operand(0), operand(1), operand(2), operand(3)});
  return wrap(result);
}

Shape axis_flags(std::string_view op, const Ints& axes, int64_t rank) {
  Shape flags = Shape::filled(rank, axes.values().empty() ? 1 : 0);
  for (const int64_t axis : axes.values()) {
    // As in PyTorch, a tensor of rank 0 lets its one element be named as an axis.
    if (rank == 0 && (axis == 0 || axis == -1)) continue;
    require(flags[checked_axis(op, axis, rank)]++ == 0, op, ": axis ", axis, " is named twice");
  }
  return flags;
}

Gradients differentiate_formula(const std::function<Tensor(const std::vector<Tensor>&)>& formula,
                                std::size_t input_count, const Tensor& grad, const Context& context) {
  // One input may have been computed from another. Differentiating by a new view of each leaves that path out, as the
  // outer pass will follow it.
  std::vector<Tensor> arguments;
  std::vector<Tensor> wanted;
  for (std::size_t i = 0; i < input_count; ++i) {
    const Tensor& input = context.saved(i);
    arguments.push_back(input.defined() ? input.reshape(input.shape()) : input);
    if (context.needs_grad(i)) wanted.push_back(arguments.back());
  }
  const Gradients found = hem::grad(formula(arguments), wanted, {.grad_output = grad, .create_graph = true});
  Gradients results(input_count);
  for (std::size_t i = 0, next = 0; i < input_count; ++i) {
    if (context.needs_grad(i)) results[i] = found[next++];
  }
  return results;
}

}  // namespace hem::detail

#include "autograd/src/tracer.hpp"

#include "autograd/src/tensor_impl.hpp"

namespace hem::detail {

Attribute::Attribute(std::string_view name, Scalar value) : name(name), values{value} {}

Attribute::Attribute(std::string_view name, const std::optional<Scalar>& value) : name(name) {
  if (value) values.push_back(*value);
}

Attribute::Attribute(std::string_view name, const std::optional<int64_t>& value) : name(name) {
  if (value) values.emplace_back(*value);
}

Attribute::Attribute(std::string_view name, const TensorOrScalar& operand) : name(name) {
  if (!operand.tensor().defined()) values.push_back(operand.scalar());
}

Attribute::Attribute(std::string_view name, const Shape& list)
    : name(name), values(list.begin(), list.end()), is_list(true) {}

Attribute::Attribute(std::string_view name, const Ints& given)
    : name(name), values(given.values().begin(), given.values().end()), is_list(given.is_list()) {}

Attribute::Attribute(std::string_view name, const OneOrList<double>& given)
    : name(name), values(given.values().begin(), given.values().end()), is_list(given.is_list()) {}

Attribute::Attribute(std::string_view name, const OneOrList<PadMode>& given) : name(name), is_list(given.is_list()) {
  for (const PadMode mode : given.values()) values.emplace_back(static_cast<int64_t>(mode));
}

Tensor traced(std::string_view kind, std::initializer_list<Tensor> inputs, std::initializer_list<Attribute> attributes,
              Device device) {
  return Tracer::current()->apply({.kind = kind, .attributes = attributes, .device = device}, inputs);
}

Tensor traced_call(std::string_view kind, std::initializer_list<Tensor> inputs,
                   std::function<Tensor(const Tensors&)> repeat) {
  return Tracer::current()->apply({.kind = kind, .repeat = std::move(repeat)}, inputs);
}

const TensorHandle& TensorAccess::stand_in(const Tensor& tensor) {
  for (const auto& [own, other] : StandIns::current()->tensors) {
    if (own.is_same(tensor)) return other.impl_;
  }
  return tensor.impl_;
}

}  // namespace hem::detail

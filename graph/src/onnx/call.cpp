#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {

using enum AttributeProto::Type;

const hem::Tensor& Call::operator[](std::size_t index) const {
  require(has(index), "input ", index, " is missing");
  return inputs[index];
}

std::vector<int64_t> Call::integers_in(std::size_t index) const {
  return has(index) ? inputs[index].to_vector<int64_t>() : std::vector<int64_t>();
}

Scalar Call::number_in(std::size_t index) const {
  const hem::Tensor& input = (*this)[index];
  return is_floating_point(input.dtype()) ? Scalar(input.item<double>()) : Scalar(input.item<int64_t>());
}

const AttributeProto* Call::find(std::string_view name, AttributeProto::Type type) const {
  const AttributeProto* found = node.proto.find(name);
  require(found == nullptr || found->type == type, "the attribute ", name, " has the wrong type");
  return found;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  if (const AttributeProto* found = find(name, Integer)) return found->integers.front();
  if (!otherwise) fail("the attribute ", name, " is missing");
  return *otherwise;
}

double Call::real(std::string_view name, double otherwise) const {
  const AttributeProto* found = find(name, Real);
  return found != nullptr ? found->reals.front() : otherwise;
}

std::string_view Call::text(std::string_view name, std::string_view otherwise) const {
  const AttributeProto* found = find(name, Text);
  return found != nullptr ? found->text : otherwise;
}

std::vector<int64_t> Call::integers(std::string_view name, const std::vector<int64_t>& otherwise) const {
  const AttributeProto* found = find(name, Integers);
  return found != nullptr ? found->integers : otherwise;
}

void Call::follow_batch(std::vector<int64_t>& sizes, const hem::Tensor& x) const {
  if (context.file_batch != 0 && !is_known(0) && !sizes.empty() && sizes.front() == context.file_batch && x.dim() > 0 &&
      x.size(0) == context.batch)
    sizes.front() = context.batch;
}

Shape sizes_of(const hem::Tensor& x, int64_t first, int64_t last) {
  Shape sizes;
  for (int64_t axis = first; axis < last; ++axis) sizes.push_back(x.size(axis));
  return sizes;
}

}  // namespace hem::detail::onnx

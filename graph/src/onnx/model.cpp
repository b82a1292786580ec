#include "graph/src/onnx/model.hpp"

#include <algorithm>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail::onnx {

std::optional<DType> dtype_of_code(int64_t code) {
  for (const auto& [number, dtype] : element_types) {
    if (number == code) return dtype;
  }
  return std::nullopt;
}

int64_t code_of(DType dtype) {
  for (const auto& [number, other] : element_types) {
    if (other == dtype) return number;
  }
  unhandled("DType", dtype);
}

std::string element_type_name(int64_t code) {
  constexpr std::pair<int64_t, const char*> names[] = {{3, "int8"},   {4, "uint16"},  {5, "int16"},
                                                       {8, "string"}, {12, "uint32"}, {13, "uint64"}};
  for (const auto& [number, name] : names) {
    if (number == code) return text("the element type ", name);
  }
  return code == 0 ? "an input that is no tensor" : text("the element type ", code);
}

const AttributeProto* NodeProto::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &AttributeProto::name);
  return found != attributes.end() ? &*found : nullptr;
}

}  // namespace hem::detail::onnx

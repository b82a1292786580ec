// The structs of model.hpp in ONNX's wire format.

#include <protozero/pbf_writer.hpp>

#include "graph/src/onnx/model.hpp"
#include "io/src/file.hpp"

namespace hem::detail::onnx {
namespace {

using Writer = protozero::pbf_writer;

void write_tensor(Writer& parent, int field, const TensorProto& tensor) {
  const Array& array = tensor.array;
  Writer out(parent, field);
  for (const int64_t size : array.shape) out.add_int64(field::tensor::dims, size);
  out.add_int64(field::tensor::type, code_of(array.dtype));
  out.add_string(field::tensor::name, tensor.name);
  out.add_bytes(field::tensor::raw, array.numel() > 0 ? array.data<char>() : "", array.bytes());
}

void write_attribute(Writer& node, const AttributeProto& attribute) {
  namespace own = field::attribute;
  using enum AttributeProto::Type;
  Writer out(node, field::node::attribute);
  out.add_string(own::name, attribute.name);
  for (const int64_t number : attribute.integers)
    out.add_int64(attribute.type == Integer ? own::integer : own::integers, number);
  for (const float number : attribute.reals) out.add_float(attribute.type == Real ? own::real : own::reals, number);
  if (attribute.type == Text) out.add_string(own::text, attribute.text);
  if (attribute.type == Tensor) write_tensor(out, own::tensor, attribute.tensor);
  out.add_int64(own::type, static_cast<int64_t>(attribute.type));
}

void write_node(Writer& graph, const NodeProto& node) {
  Writer out(graph, field::graph::node);
  for (const std::string& name : node.inputs) out.add_string(field::node::input, name);
  for (const std::string& name : node.outputs) out.add_string(field::node::output, name);
  out.add_string(field::node::name, node.name);
  out.add_string(field::node::type, node.type);
  for (const AttributeProto& attribute : node.attributes) write_attribute(out, attribute);
}

// protozero drops a nested message that is empty, but the shape of a scalar must be there.
void write_value_info(Writer& graph, int field, const ValueInfo& info) {
  namespace own = field::info;
  std::string dims;
  Writer shape(dims);
  const Shape sizes = info.shape.value_or(Shape());
  for (int64_t axis = 0; axis < sizes.rank(); ++axis) {
    Writer dim(shape, own::dim);
    sizes[axis] < 0 ? dim.add_string(own::dim_name, info.axis_names[axis]) : dim.add_int64(own::dim_value, sizes[axis]);
  }
  Writer out(graph, field);
  out.add_string(own::name, info.name);
  Writer type(out, own::type);
  Writer tensor_type(type, own::tensor_type);
  tensor_type.add_int64(own::element_type, info.element_type);
  tensor_type.add_message(own::shape, dims);
}

std::string serialized(const ModelProto& model) {
  constexpr int64_t ir_version = 9;  // the first that has opset 20
  std::string bytes;
  Writer out(bytes);
  out.add_int64(field::model::ir_version, ir_version);
  out.add_string(field::model::producer, model.producer);
  {
    Writer graph(out, field::model::graph);
    for (const NodeProto& node : model.graph.nodes) write_node(graph, node);
    graph.add_string(field::graph::name, "model");
    for (const TensorProto& tensor : model.graph.initializers) write_tensor(graph, field::graph::initializer, tensor);
    for (const ValueInfo& info : model.graph.inputs) write_value_info(graph, field::graph::input, info);
    for (const ValueInfo& info : model.graph.outputs) write_value_info(graph, field::graph::output, info);
  }
  Writer(out, field::model::opset).add_int64(field::opset::version, model.opset);
  return bytes;
}

}  // namespace

void write_model(const ModelProto& model, const std::filesystem::path& path) {
  constexpr int64_t room_for_nodes = 64 << 20;
  int64_t weights = 0;
  for (const TensorProto& tensor : model.graph.initializers) weights += tensor.array.bytes();
  for (const NodeProto& node : model.graph.nodes) {
    for (const AttributeProto& attribute : node.attributes)
      weights += attribute.tensor.array.defined() ? attribute.tensor.array.bytes() : 0;
  }
  io::require_of(path, weights <= most_file_bytes - room_for_nodes,
                 "an ONNX file is at most 2 GiB, and the weights take ", weights, " bytes");
  const std::string bytes = serialized(model);
  io::ReplacingFile file(path);
  file.write(bytes.data(), std::ssize(bytes));
  file.commit();
}

}  // namespace hem::detail::onnx

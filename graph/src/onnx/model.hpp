#pragma once

// The parts of ONNX's messages that hem uses, and their numbers in onnx.proto.

#include <filesystem>
#include <set>

#include "framework/src/array.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::onnx {

namespace field {
namespace model {
inline constexpr int ir_version = 1, producer = 2, graph = 7, opset = 8;
}
namespace opset {
inline constexpr int domain = 1, version = 2;
}
namespace graph {
inline constexpr int node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15;
}
namespace node {
inline constexpr int input = 1, output = 2, name = 3, type = 4, attribute = 5, domain = 7;
}
namespace attribute {
inline constexpr int name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7, integers = 8,
                     type = 20;
}
namespace tensor {
inline constexpr int dims = 1, type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw = 9, doubles = 10,
                     external = 13, location = 14;
}
namespace entry {
inline constexpr int key = 1, value = 2;
}
// A value's description nests as type, tensor_type, shape, dim.
namespace info {
inline constexpr int name = 1, type = 2, tensor_type = 1, element_type = 1, shape = 2, dim = 1, dim_value = 1,
                     dim_name = 2;
}
}  // namespace field

// Protobuf's own limit.
inline constexpr int64_t most_file_bytes = (int64_t{1} << 31) - 1;

inline constexpr std::pair<int64_t, DType> element_types[] = {
    {1, DType::Float32}, {2, DType::UInt8},    {6, DType::Int32},    {7, DType::Int64},
    {9, DType::Bool},    {10, DType::Float16}, {11, DType::Float64}, {16, DType::BFloat16}};

std::optional<DType> dtype_of_code(int64_t code);
int64_t code_of(DType dtype);
// Such as "the element type int8".
std::string element_type_name(int64_t code);

struct TensorProto {
  std::string name = {};
  Array array = {};  // undefined if hem lacks its type
  int64_t element_type = 0;
};

struct GraphProto;

struct AttributeProto {
  enum class Type : std::uint8_t { Other, Real, Integer, Text, Tensor, Graph, Reals, Integers };

  std::string name;
  Type type = Type::Other;
  std::vector<int64_t> integers = {};  // this and the next hold a single number too
  std::vector<float> reals = {};
  std::string text = {};
  TensorProto tensor = {};
  std::shared_ptr<const GraphProto> graph = {};
};

struct NodeProto {
  const AttributeProto* find(std::string_view attribute) const;

  std::string type;
  std::vector<std::string> inputs = {};  // an empty name stands for none
  std::vector<std::string> outputs = {};
  std::vector<AttributeProto> attributes = {};
  std::string name = {};
  std::string domain = {};
};

struct ValueInfo {
  std::string name;
  int64_t element_type = 0;                  // 0 for anything but a tensor
  std::optional<Shape> shape = {};           // with -1 for a free size
  std::vector<std::string> axis_names = {};  // for writing the free ones
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

struct ModelProto {
  GraphProto graph;
  int64_t opset = 0;
  std::string producer;
  std::set<std::string> unsupported;  // what the reader has passed over, and then what the importer lacks
};

// External weights are looked for in `folder`, and never outside it.
ModelProto parse_model(std::string_view bytes, const std::filesystem::path& folder);
ModelProto read_model(const std::filesystem::path& path);
// The arrays are contiguous and on the CPU.
void write_model(const ModelProto& model, const std::filesystem::path& path);

}  // namespace hem::detail::onnx

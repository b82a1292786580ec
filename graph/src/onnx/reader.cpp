// ONNX's wire format into the structs of model.hpp. No size in the file is believed before the bytes for it are found.

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>

#include "graph/src/onnx/model.hpp"
#include "io/src/file.hpp"

namespace hem::detail::onnx {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_wire_type;

// One message, field by field. protozero only asserts that a field has the wire type that is asked for.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    if (is_unread_) reader_.skip();
    return is_unread_ = reader_.next();
  }
  bool is(int field) const { return reader_.tag() == static_cast<protozero::pbf_tag_type>(field); }

  int64_t integer() { return as(pbf_wire_type::varint).get_int64(); }
  float real() { return as(pbf_wire_type::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = as(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // A repeated number comes alone, or packed with others.
  template <class Add>
  void integers(const Add& add) {
    if (!is_packed()) return add(integer());
    for (const int64_t number : as(pbf_wire_type::length_delimited).get_packed_int64()) add(number);
  }
  template <class Real, class Add>
  void reals(const Add& add) {
    if (!is_packed())
      return add(std::is_same_v<Real, float> ? real() : static_cast<Real>(as(pbf_wire_type::fixed64).get_double()));
    const std::string_view packed = bytes();
    require(packed.size() % sizeof(Real) == 0, "a list of numbers is cut short");
    for (std::size_t at = 0; at < packed.size(); at += sizeof(Real)) {
      Real number = 0;
      std::memcpy(&number, packed.data() + at, sizeof(Real));
      add(number);
    }
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }
  protozero::pbf_reader& as(pbf_wire_type type) {
    require(reader_.wire_type() == type, "this is no ONNX file, or it is damaged: field ", reader_.tag(),
            " has the wrong type");
    is_unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

// A tensor's message, before its parts have been checked against each other.
struct TensorFields {
  std::string name;
  Shape shape;
  int64_t type = 0;
  std::string_view elements;
  std::string listed;  // the elements that come as lists of numbers
  bool is_external = false;
  std::map<std::string, std::string> external;
};

class Reader {
 public:
  explicit Reader(fs::path folder) : folder_(std::move(folder)) {}

  ModelProto model(std::string_view bytes) {
    bool has_graph = false;
    for (Message message(bytes); message.next();) {
      if (message.is(field::model::producer)) model_.producer = message.bytes();
      if (message.is(field::model::opset)) opset(message.bytes());
      if (!message.is(field::model::graph)) continue;
      model_.graph = graph(message.bytes(), 0);
      has_graph = true;
    }
    require(has_graph && model_.opset > 0, "this is no ONNX file, or it is cut short: it has no ",
            has_graph ? "opset" : "graph");
    return std::move(model_);
  }

 private:
  // Two bytes of the file can ask for a struct of hundreds.
  void count_part() {
    constexpr int64_t most_parts = 4'000'000;
    require(++parts_ <= most_parts, "the file has more than ", most_parts, " nodes, names and attributes");
  }

  void opset(std::string_view bytes) {
    std::string_view domain;
    int64_t version = 0;
    for (Message message(bytes); message.next();) {
      if (message.is(field::opset::domain)) domain = message.bytes();
      if (message.is(field::opset::version)) version = message.integer();
    }
    if (domain.empty() || domain == "ai.onnx") model_.opset = version;
  }

  GraphProto graph(std::string_view bytes, int depth) {
    constexpr int deepest = 16;
    require(depth <= deepest, "the graphs are nested more than ", deepest, " deep");
    GraphProto result;
    for (Message message(bytes); message.next(); count_part()) {
      if (message.is(field::graph::node)) result.nodes.push_back(node(message.bytes(), depth));
      if (message.is(field::graph::initializer)) result.initializers.push_back(tensor(message.bytes()));
      if (message.is(field::graph::input)) result.inputs.push_back(value_info(message.bytes()));
      if (message.is(field::graph::output)) result.outputs.push_back(value_info(message.bytes()));
      if (message.is(field::graph::sparse_initializer)) model_.unsupported.insert("sparse weights");
    }
    return result;
  }

  NodeProto node(std::string_view bytes, int depth) {
    NodeProto result;
    for (Message message(bytes); message.next(); count_part()) {
      if (message.is(field::node::input)) result.inputs.emplace_back(message.bytes());
      if (message.is(field::node::output)) result.outputs.emplace_back(message.bytes());
      if (message.is(field::node::name)) result.name = message.bytes();
      if (message.is(field::node::type)) result.type = message.bytes();
      if (message.is(field::node::domain)) result.domain = message.bytes();
      if (message.is(field::node::attribute)) result.attributes.push_back(attribute(message.bytes(), depth));
    }
    return result;
  }

  AttributeProto attribute(std::string_view bytes, int depth) {
    namespace own = field::attribute;
    using enum AttributeProto::Type;
    AttributeProto result;
    const auto add_to = [this](auto& list) {
      return [this, &list](auto number) {
        count_part();
        list.push_back(number);
      };
    };
    for (Message message(bytes); message.next();) {
      if (message.is(own::name)) result.name = message.bytes();
      if (message.is(own::integer) || message.is(own::integers)) message.integers(add_to(result.integers));
      if (message.is(own::real) || message.is(own::reals)) message.reals<float>(add_to(result.reals));
      if (message.is(own::text)) result.text = message.bytes();
      if (message.is(own::tensor)) result.tensor = tensor(message.bytes());
      if (message.is(own::graph)) result.graph = std::make_shared<GraphProto>(graph(message.bytes(), depth + 1));
      if (!message.is(own::type)) continue;
      const int64_t type = message.integer();
      result.type =
          type > 0 && type <= static_cast<int64_t>(Integers) ? static_cast<AttributeProto::Type>(type) : Other;
    }
    // A writer may leave a zero out.
    if (result.type == Integer) result.integers.resize(1);
    if (result.type == Real) result.reals.resize(1);
    require(result.type != Graph || result.graph, "the attribute \"", result.name, "\" lacks its graph");
    return result;
  }

  // The last field of that number, or nothing.
  static std::optional<std::string_view> nested(std::optional<std::string_view> bytes, int field) {
    std::optional<std::string_view> found;
    for (Message message(bytes.value_or("")); message.next();) {
      if (message.is(field)) found = message.bytes();
    }
    return found;
  }

  static int64_t integer_in(std::optional<std::string_view> bytes, int field, int64_t otherwise) {
    for (Message message(bytes.value_or("")); message.next();) {
      if (message.is(field)) otherwise = message.integer();
    }
    return otherwise;
  }

  static void add_axis(Shape& shape, int64_t size) {
    require(shape.rank() < max_rank, "a tensor has more than ", max_rank, " axes");
    shape.push_back(size);
  }

  static ValueInfo value_info(std::string_view bytes) {
    namespace own = field::info;
    const std::optional<std::string_view> type = nested(nested(bytes, own::type), own::tensor_type);
    ValueInfo result{std::string(nested(bytes, own::name).value_or("")), integer_in(type, own::element_type, 0)};
    const std::optional<std::string_view> dims = nested(type, own::shape);
    if (!dims) return result;
    Shape& shape = result.shape.emplace();
    for (Message message(*dims); message.next();) {
      if (message.is(own::dim)) add_axis(shape, std::max<int64_t>(integer_in(message.bytes(), own::dim_value, -1), -1));
    }
    return result;
  }

  TensorFields tensor_fields(std::string_view bytes) {
    namespace own = field::tensor;
    TensorFields fields;
    fields.type = integer_in(bytes, own::type, 0);
    const auto add_real = [&](auto number) {
      fields.listed.append(reinterpret_cast<const char*>(&number), sizeof(number));
    };
    // Narrow integers, bools and the bits of halves all come as integers.
    const auto add_integer = [&,
                              size = element_size(dtype_of_code(fields.type).value_or(DType::Bool))](int64_t number) {
      fields.listed.append(reinterpret_cast<const char*>(&number), size);
    };
    for (Message message(bytes); message.next();) {
      if (message.is(own::name)) fields.name = message.bytes();
      if (message.is(own::dims)) message.integers([&](int64_t size) { add_axis(fields.shape, size); });
      if (message.is(own::raw)) fields.elements = message.bytes();
      if (message.is(own::floats)) message.reals<float>(add_real);
      if (message.is(own::doubles)) message.reals<double>(add_real);
      if (message.is(own::int32s) || message.is(own::int64s)) message.integers(add_integer);
      if (message.is(own::location)) fields.is_external = message.integer() != 0;
      if (!message.is(own::external)) continue;
      count_part();
      const std::string_view entry = message.bytes();
      fields.external[std::string(nested(entry, field::entry::key).value_or(""))] =
          nested(entry, field::entry::value).value_or("");
    }
    return fields;
  }

  TensorProto tensor(std::string_view bytes) {
    TensorFields fields = tensor_fields(bytes);
    const std::optional<DType> dtype = dtype_of_code(fields.type);
    if (!dtype) return {fields.name, {}, fields.type};
    return io::with_error_prefix(text("the tensor \"", fields.name, '"'), [&] {
      const Array array = fields.is_external ? external_elements(fields, *dtype) : own_elements(fields, *dtype);
      if (*dtype == DType::Bool)
        std::replace_if(array.data<char>(), array.data<char>() + array.numel(), std::identity(), 1);
      return TensorProto{fields.name, array, fields.type};
    });
  }

  static Array own_elements(const TensorFields& fields, DType dtype) {
    const std::string_view elements = fields.listed.empty() ? fields.elements : fields.listed;
    require(std::ssize(elements) == fields.shape.numel() * element_size(dtype), "shape ", fields.shape, " of ", dtype,
            " does not take ", elements.size(), " bytes");
    Array array = Array::empty(fields.shape, dtype);
    if (!elements.empty()) std::memcpy(array.data(), elements.data(), elements.size());
    return array;
  }

  Array external_elements(TensorFields& fields, DType dtype) {
    const auto number = [&](const char* key, int64_t value) {
      if (!fields.external.contains(key)) return value;
      const std::string& digits = fields.external[key];
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
      require(error == std::errc() && end == digits.data() + digits.size() && value >= 0, "its ", key, " is \"", digits,
              '"');
      return value;
    };
    const int64_t bytes = fields.shape.numel() * element_size(dtype);
    const int64_t offset = number("offset", 0);
    require(number("length", bytes) == bytes, "shape ", fields.shape, " of ", dtype, " does not take ",
            fields.external["length"], " bytes");
    const fs::path path = inside_folder(fields.external["location"]);
    io::InputFile file(path);
    io::require_of(path, offset <= file.size() && bytes <= file.size() - offset, "the file is cut short");
    // A few tensors may share their bytes, but a small file must not ask for all memory.
    io::require_of(path, (bytes_read_[path] += bytes) <= 4 * file.size(),
                   "the tensors take far more than the file holds");
    Array array = Array::empty(fields.shape, dtype);
    if (bytes > 0) file.read(array.data(), offset, bytes);
    return array;
  }

  // Links are followed first, so that none leads outside.
  fs::path inside_folder(const std::string& location) const {
    std::error_code folder_error, file_error;
    const fs::path folder = fs::weakly_canonical(fs::absolute(folder_ / ".", folder_error), folder_error);
    fs::path path = fs::weakly_canonical(folder / location, file_error);
    const fs::path relative = path.lexically_relative(folder);
    require(!folder_error && !file_error && location.find('\0') == std::string::npos &&
                fs::path(location).is_relative() && !relative.empty() && *relative.begin() != "..",
            "its data, \"", location, "\", is not a file inside the model's folder; copy it there, and not as a link");
    return path;
  }

  fs::path folder_;
  ModelProto model_;
  int64_t parts_ = 0;
  std::map<fs::path, int64_t> bytes_read_;
};

}  // namespace

ModelProto parse_model(std::string_view bytes, const fs::path& folder) try {
  require(!bytes.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer; fetch the model with git lfs pull");
  return Reader(folder).model(bytes);
} catch (const protozero::exception& error) {
  fail("this is no ONNX file, or it is damaged or cut short: ", error.what());
}

ModelProto read_model(const fs::path& path) {
  io::InputFile file(path);
  io::require_of(path, file.size() <= most_file_bytes, "an ONNX file is at most 2 GiB, and this one has ", file.size(),
                 " bytes");
  // A large file that is something else is told by its start, before all of it is read.
  constexpr int64_t start_bytes = 16;
  const std::string start = file.read_text(0, std::min(file.size(), start_bytes));
  io::require_of(path, !start.empty() && start.front() != 0 && !start.starts_with("PK"), "this is no ONNX file",
                 start.starts_with("PK") ? "; hem::load reads the files of torch.save" : "");
  return io::with_error_prefix(path.string(), [&] {
    const Array bytes = Array::empty({file.size()}, DType::UInt8);
    file.read(bytes.data(), 0, file.size());
    return parse_model({bytes.data<char>(), static_cast<std::size_t>(file.size())}, path.parent_path());
  });
}

}  // namespace hem::detail::onnx

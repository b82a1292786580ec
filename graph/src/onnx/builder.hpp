#pragma once

// Writing a graph node by node. A Term is one of its values, and a Size is an integer that may be known only in a run.
// Arithmetic on either adds the nodes that do it.

#include "graph/src/onnx/model.hpp"
#include "graph/src/program.hpp"

namespace hem::detail::onnx {

class Builder;

// An attribute to be written.
struct Setting : AttributeProto {
  Setting(const char* name, int64_t value) : AttributeProto{name, Type::Integer, {value}} {}
  Setting(const char* name, int value) : Setting(name, int64_t{value}) {}
  Setting(const char* name, bool value) : Setting(name, value ? 1 : 0) {}
  Setting(const char* name, double value) : AttributeProto{name, Type::Real, {}, {static_cast<float>(value)}} {}
  Setting(const char* name, const char* value) : AttributeProto{name, Type::Text, {}, {}, value} {}
  Setting(const char* name, const Shape& list) : AttributeProto{name, Type::Integers, {list.begin(), list.end()}} {}
};

using Settings = std::initializer_list<Setting>;

struct Term {
  explicit operator bool() const { return builder != nullptr; }
  // An operator on this and the others, whose result has this dtype.
  Term then(const char* type, std::initializer_list<Term> others = {}, Settings settings = {}) const;
  Term to(DType wanted) const;
  // For the result of an operator that gives another dtype.
  Term being(DType actual) const { return {builder, name, actual}; }
  // A number of this dtype.
  Term number(Scalar value) const;
  // An operator that takes a list of axes as its second input.
  Term along(const char* type, const Shape& axes, Settings settings = {}) const;

  Builder* builder = nullptr;  // none for an absent input
  std::string name = {};
  DType dtype = DType::Float32;
};

inline Term operator+(const Term& a, const Term& b) { return a.then("Add", {b}); }
inline Term operator-(const Term& a, const Term& b) { return a.then("Sub", {b}); }
inline Term operator*(const Term& a, const Term& b) { return a.then("Mul", {b}); }
inline Term operator/(const Term& a, const Term& b) { return a.then("Div", {b}); }

struct Size {
  Size(int64_t value) : known(value) {}
  explicit Size(Term scalar) : term(std::move(scalar)) {}
  bool is(int64_t value) const { return known == value; }

  std::optional<int64_t> known;
  Term term = {};  // otherwise: an Int64 of rank 0
};

using Sizes = std::vector<Size>;

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
// It rounds down, and the divisor is positive.
Size operator/(const Size& a, const Size& b);
Size larger(const Size& a, const Size& b);
Size smaller(const Size& a, const Size& b);

class Builder {
 public:
  Term add(const char* type, const std::vector<Term>& inputs, DType dtype, Settings settings = {});
  // Gives the latest node one more output.
  Term next_output(DType dtype);
  Term constant(const Tensor& tensor);
  Term number(Scalar value, DType dtype);
  Term scalar(const Size& size);
  Term list(const Sizes& sizes);
  Term list(const Shape& numbers) { return list(Sizes(numbers.begin(), numbers.end())); }
  Term range(const Size& first, const Size& end, const Size& step = 1);

  GraphProto graph;

 private:
  int64_t names_ = 0;
};

// One of a Program's nodes, as it is being written.
class Export {
 public:
  Export(Builder& builder, const graph::Program& program, const std::vector<Term>& terms, const graph::Node& node);

  // An input, which may be absent; the result's dtype; and one side of a binary op, in some dtype.
  Term operator[](std::size_t input) const;
  DType dtype() const { return program_.values[node_.output()].dtype; }
  Term operand(std::size_t input, std::string_view attribute, DType wanted) const;
  // The dtype in which a binary op's sides meet.
  DType common_dtype() const;

  const graph::Value& value(std::size_t input = 0) const { return program_.values[node_.input(input)]; }
  std::size_t input_count() const { return node_.inputs.size(); }
  // It throws if that varies.
  int64_t rank(std::size_t input = 0) const;
  int64_t axis(int64_t given) const { return given < 0 ? given + rank() : given; }
  Size size(int64_t axis, std::size_t input = 0) const { return size_of(node_.input(input), axis); }
  Sizes shape(std::size_t input = 0) const;

  // An attribute that may follow the input's sizes. One that is read through `op` must not.
  Sizes sizes(std::string_view attribute) const;
  Term number(std::string_view attribute, DType wanted, std::size_t element = 0) const;
  // Whether that number is always the size of that axis of the first input.
  bool is_size_of_input(std::string_view attribute, std::size_t element, int64_t axis) const;
  bool has_rules() const { return !node_.rules.empty(); }
  void require_rules_followed() const;

  Builder& out;
  const graph::Op& op;

 private:
  Size size_of(graph::ValueId id, int64_t axis) const;
  const graph::SizeRule* rule_for(std::string_view attribute, std::size_t element) const;
  Size base_of(const graph::SizeRule& rule) const;
  Size whole_number(const graph::SizeRule& rule) const;

  const graph::Program& program_;
  const std::vector<Term>& terms_;
  const graph::Node& node_;
  mutable std::set<const graph::SizeRule*> followed_;
};

using Exporter = std::pair<std::string_view, Term (*)(const Export&)>;
std::span<const Exporter> math_exporters();
std::span<const Exporter> shape_exporters();
std::span<const Exporter> network_exporters();

// The padding of one axis, which has that size.
struct SizePad {
  int64_t axis;
  Size size;
  Size before;
  Size after;
  PadMode mode;
};

// With hem's values in every mode, for any amounts.
Term padded(Term x, const std::vector<SizePad>& pads, const Term& fill = {});
// The input that each padded position copies, for a mode other than Constant and a Circular one that crops nothing.
Term pad_sources(Builder& out, const SizePad& pad);
Term sliced(const Term& x, int64_t axis, const Size& start, const Size& end, const Size& step = 1);
Term reshaped(const Term& x, const Sizes& shape);
Term swapped(const Term& x, int64_t rank, int64_t first, int64_t second);

}  // namespace hem::detail::onnx

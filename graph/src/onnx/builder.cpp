#include "graph/src/onnx/builder.hpp"

#include <algorithm>

#include "autograd/src/op.hpp"

namespace hem::detail::onnx {
namespace {

Size computed(const char* type, const Size& a, const Size& b) {
  Builder& out = *(a.known ? b : a).term.builder;
  const Term first = out.scalar(a);
  return Size(first.then(type, {out.scalar(b)}));
}

}  // namespace

Term Term::then(const char* type, std::initializer_list<Term> others, Settings settings) const {
  std::vector<Term> inputs{*this};
  inputs.insert(inputs.end(), others);
  return builder->add(type, inputs, dtype, settings);
}

Term Term::to(DType wanted) const {
  return wanted == dtype ? *this : then("Cast", {}, {{"to", code_of(wanted)}}).being(wanted);
}
Term Term::number(Scalar value) const { return builder->number(value, dtype); }
Term Term::along(const char* type, const Shape& axes, Settings settings) const {
  return then(type, {builder->list(axes)}, settings);
}

Size operator+(const Size& a, const Size& b) {
  return a.known && b.known ? *a.known + *b.known : a.is(0) ? b : b.is(0) ? a : computed("Add", a, b);
}

Size operator-(const Size& a, const Size& b) {
  return a.known && b.known ? *a.known - *b.known : b.is(0) ? a : computed("Sub", a, b);
}

Size operator*(const Size& a, const Size& b) {
  return a.known && b.known ? *a.known * *b.known : a.is(1) ? b : b.is(1) ? a : computed("Mul", a, b);
}

Size operator/(const Size& a, const Size& b) {
  if (a.known && b.known) return *a.known / *b.known - (*a.known % *b.known < 0 ? 1 : 0);
  return b.is(1) ? a : computed("Div", a - computed("Mod", a, b), b);
}

Size larger(const Size& a, const Size& b) {
  return a.known && b.known ? std::max(*a.known, *b.known) : computed("Max", a, b);
}
Size smaller(const Size& a, const Size& b) {
  return a.known && b.known ? std::min(*a.known, *b.known) : computed("Min", a, b);
}

Term Builder::add(const char* type, const std::vector<Term>& inputs, DType dtype, Settings settings) {
  NodeProto& node = graph.nodes.emplace_back(NodeProto{type});
  for (const Term& input : inputs) node.inputs.push_back(input.name);
  while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
  for (const AttributeProto& setting : settings) node.attributes.push_back(setting);
  node.name = text(type, '_', names_);
  return next_output(dtype);
}

// A key of a parameter cannot start with a dot.
Term Builder::next_output(DType dtype) {
  return {this, graph.nodes.back().outputs.emplace_back(text('.', names_++)), dtype};
}

Term Builder::constant(const Tensor& tensor) {
  Term term = add("Constant", {}, tensor.dtype());
  graph.nodes.back().attributes.push_back({.name = "value",
                                           .type = AttributeProto::Type::Tensor,
                                           .tensor = {.array = contiguous(to_device(array_of(tensor), Device()))}});
  return term;
}

Term Builder::number(Scalar value, DType dtype) { return constant(full({}, value, {value.dtype()}).to(dtype)); }

Term Builder::scalar(const Size& size) { return size.known ? number(*size.known, DType::Int64) : size.term; }

Term Builder::list(const Sizes& sizes) {
  std::vector<Term> parts;
  std::vector<int64_t> known;
  for (const Size& size : sizes) {
    if (size.known) {
      known.push_back(*size.known);
      continue;
    }
    if (!known.empty()) parts.push_back(constant(tensor(std::exchange(known, {}))));
    parts.push_back(size.term.along("Unsqueeze", {0}));
  }
  if (!known.empty() || parts.empty()) parts.push_back(constant(tensor(known)));
  return parts.size() == 1 ? parts.front() : add("Concat", parts, DType::Int64, {{"axis", 0}});
}

Term Builder::range(const Size& first, const Size& end, const Size& step) {
  return add("Range", {scalar(first), scalar(end), scalar(step)}, DType::Int64);
}

Export::Export(Builder& builder, const graph::Program& program, const std::vector<Term>& terms, const graph::Node& node)
    : out(builder), op(node.op), program_(program), terms_(terms), node_(node) {}

Term Export::operator[](std::size_t input) const {
  return node_.input(input) == graph::absent ? Term() : terms_[node_.input(input)];
}

Term Export::operand(std::size_t input, std::string_view attribute, DType wanted) const {
  return (*this)[input] ? (*this)[input].to(wanted) : number(attribute, wanted);
}

DType Export::common_dtype() const {
  const auto side = [&](std::size_t input, std::string_view attribute) {
    if (!(*this)[input]) return TensorOrScalar(op.number(attribute));
    return TensorOrScalar(empty(Shape::filled(value(input).shape.rank(), 0), {value(input).dtype}));
  };
  return result_type({side(0, "a"), side(1, "b")});
}

int64_t Export::rank(std::size_t input) const {
  require(value(input).has_fixed_rank,
          "its input loses the batch axis when that is 1; name the axes in squeeze, or use flatten");
  return value(input).shape.rank();
}

Size Export::size_of(graph::ValueId id, int64_t axis) const {
  const Shape& shape = program_.values[id].free_shape;
  if (axis < 0 && program_.values[id].has_fixed_rank) axis += shape.rank();
  if (axis >= 0 && shape[axis] >= 0) return shape[axis];
  return Size(terms_[id].then("Shape").being(DType::Int64).then("Gather", {out.scalar(axis)}));
}

Sizes Export::shape(std::size_t input) const {
  Sizes sizes;
  for (int64_t axis = 0; axis < rank(input); ++axis) sizes.push_back(size(axis, input));
  return sizes;
}

const graph::SizeRule* Export::rule_for(std::string_view attribute, std::size_t element) const {
  for (const graph::SizeRule& rule : node_.rules) {
    if (op.attributes[rule.attribute].name == attribute && rule.element == element)
      return *followed_.insert(&rule).first;
  }
  return nullptr;
}

Size Export::base_of(const graph::SizeRule& rule) const {
  const auto read = [&](std::size_t index) { return size_of(program_.reads[index].value, program_.reads[index].axis); };
  Size product = 1;
  for (const std::size_t factor : rule.factors) product = product * read(factor);
  if (rule.subtracted) product = product - read(*rule.subtracted);
  return rule.modulus == 0 ? product : Size(out.scalar(product).then("Mod", {out.scalar(rule.modulus)}));
}

Size Export::whole_number(const graph::SizeRule& rule) const {
  return (base_of(rule) * rule.scale + rule.offset) / rule.divisor;
}

Sizes Export::sizes(std::string_view attribute) const {
  Sizes result;
  for (const Scalar& value : op.at(attribute).values) {
    const graph::SizeRule* rule = rule_for(attribute, result.size());
    result.push_back(rule != nullptr ? whole_number(*rule) : value.to<int64_t>());
  }
  return result;
}

Term Export::number(std::string_view attribute, DType wanted, std::size_t element) const {
  const graph::SizeRule* rule = rule_for(attribute, element);
  if (rule == nullptr) return out.number(op.at(attribute).values.at(element), wanted);
  if (rule->power == 0) return out.scalar(whole_number(*rule)).to(wanted);
  const Term base = out.scalar(base_of(*rule)).to(DType::Float64);
  const Term power = base.then("Pow", {base.number(rule->power)});
  return (power * power.number(rule->coefficient)).to(wanted);
}

bool Export::is_size_of_input(std::string_view attribute, std::size_t element, int64_t axis) const {
  for (const graph::SizeRule& rule : node_.rules) {
    if (op.attributes[rule.attribute].name != attribute || rule.element != element) continue;
    const graph::SizeRead& read = program_.reads[rule.factors.front()];
    const bool is_plain = rule.factors.size() == 1 && !rule.subtracted && rule.modulus == 0 && rule.scale == 1 &&
                          rule.offset == 0 && rule.divisor == 1;
    return is_plain && read.value == node_.input(0) && read.axis == axis;
  }
  return op.at(attribute).values[element].to<int64_t>() == value().free_shape[axis];
}

void Export::require_rules_followed() const {
  for (const graph::SizeRule& rule : node_.rules)
    require(followed_.contains(&rule), "its ", op.attributes[rule.attribute].name,
            " changes with the input's shape, and in ONNX that must be a constant");
}

}  // namespace hem::detail::onnx

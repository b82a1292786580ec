// A Program as text, with a line for each node.

#include <algorithm>
#include <ostream>

#include "graph/src/program.hpp"

namespace hem::detail::graph {
namespace {

// Such as "a, b, c".
template <class Items, class Show>
std::string listed(const Items& items, const Show& show) {
  std::string result;
  for (const auto& item : items) {
    if (const std::string& shown = show(item); !shown.empty()) result += (result.empty() ? "" : ", ") + shown;
  }
  return result;
}

std::string name_of(const Program& program, ValueId id) {
  if (id == absent) return "";
  const Value& value = program.values[id];
  return !value.name.empty()      ? value.name
         : value.tensor.defined() ? text("constant", value.tensor.shape())
                                  : text('%', id);
}

std::string shape_text(const Shape& shape) {
  return '(' + listed(shape, [](int64_t size) { return size < 0 ? "?" : text(size); }) + ')';
}

std::string rule_text(const Program& program, const SizeRule& rule) {
  const auto size = [&](std::size_t read) {
    return text(name_of(program, program.reads[read].value), ".size(", program.reads[read].axis, ')');
  };
  std::string result;
  for (const std::size_t read : rule.factors) result += (result.empty() ? "" : " * ") + size(read);
  if (rule.subtracted) result = text('(', result, " - ", size(*rule.subtracted), ')');
  if (rule.modulus != 0) result = text('(', result, " mod ", rule.modulus, ')');
  if (rule.power != 0) return text(rule.coefficient, " * (", result, ")^", rule.power);
  if (rule.scale != 1) result = text(rule.scale, " * ", result);
  if (rule.offset != 0) result = text('(', result, " + ", rule.offset, ')');
  return rule.divisor == 1 ? result : text(result, " / ", rule.divisor);
}

std::string number_text(std::string_view attribute, const Scalar& number) {
  if (attribute == "dtype") return text(static_cast<DType>(number.to<int64_t>()));
  if (attribute == "padding_mode" || attribute == "modes") return text(static_cast<PadMode>(number.to<int64_t>()));
  constexpr const char* resizing[] = {"nearest", "linear", "bilinear", "trilinear", "bicubic"};
  return attribute == "mode" ? resizing[number.to<int64_t>()] : text(number);
}

std::string attribute_text(const Program& program, const Node& node, const Attribute& attribute) {
  const bool is_unused = (attribute.name == "parameter" || attribute.name == "upper") && !node.op.flag(attribute.name);
  if (attribute.values.empty() || is_unused) return "";
  if (attribute.name == "activation") return text("activation=", activation_name(node.op.choice<MapOp>("activation")));
  const std::string numbers = listed(attribute.values, [&](const Scalar& number) {
    const auto rule = std::ranges::find_if(node.rules, [&](const SizeRule& other) {
      return &node.op.attributes[other.attribute].values[other.element] == &number;
    });
    return rule != node.rules.end() ? rule_text(program, *rule) : number_text(attribute.name, number);
  });
  return text(attribute.name, '=', attribute.is_list ? '(' + numbers + ')' : numbers);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Program& program) {
  const auto name = [&](ValueId id) { return name_of(program, id); };
  for (const ValueId id : program.inputs)
    stream << "input " << name(id) << ": " << program.values[id].dtype << ' '
           << shape_text(program.values[id].free_shape) << '\n';
  for (const Node& node : program.nodes) {
    const std::string parts[] = {
        listed(node.inputs, name),
        listed(node.op.attributes,
               [&](const Attribute& attribute) { return attribute_text(program, node, attribute); }),
        node.op.details};
    stream << listed(node.outputs, name) << " = " << node.op.kind << '(' << listed(parts, std::identity()) << ")\n";
  }
  return stream << "return " << listed(program.outputs, name);
}

}  // namespace hem::detail::graph

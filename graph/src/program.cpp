#include "graph/src/program.hpp"

#include <algorithm>
#include <cmath>

namespace hem::detail::graph {

bool Op::has(std::string_view name) const { return std::ranges::count(attributes, name, &Attribute::name) > 0; }

const Attribute& Op::at(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  require(found != attributes.end(), "the op ", kind, " has no attribute ", name);
  return *found;
}

void Op::set(Attribute attribute) {
  std::erase_if(attributes, [&](const Attribute& old) { return old.name == attribute.name; });
  attributes.push_back(std::move(attribute));
}

std::optional<Scalar> Op::optional(std::string_view name) const {
  return at(name).values.empty() ? std::nullopt : std::optional(number(name));
}

Shape Op::shape(std::string_view name) const { return list(name).values(); }

template <class T>
OneOrList<T> Op::list(std::string_view name) const {
  const Attribute& attribute = at(name);
  std::vector<T> values;
  values.reserve(attribute.values.size());
  for (const Scalar& value : attribute.values)
    values.push_back(static_cast<T>(value.to<std::conditional_t<std::is_enum_v<T>, int64_t, T>>()));
  return attribute.is_list ? OneOrList<T>(values) : OneOrList<T>(values.at(0));
}

template Ints Op::list(std::string_view) const;
template OneOrList<double> Op::list(std::string_view) const;
template OneOrList<PadMode> Op::list(std::string_view) const;

bool Op::draws() const { return kind == "dropout" || kind.starts_with("rand"); }

bool Op::is_sized_by_values() const {
  return kind == "nonzero" || kind == "masked_select" || (kind == "one_hot" && integer("num_classes") < 0);
}

int64_t SizeRule::base(const std::vector<int64_t>& sizes) const {
  Shape chosen;
  for (const std::size_t read : factors) chosen.push_back(sizes[read]);
  const int64_t plain = chosen.numel() - (subtracted ? sizes[*subtracted] : 0);
  return modulus == 0 ? plain : (plain % modulus + modulus) % modulus;
}

Scalar SizeRule::evaluate(const std::vector<int64_t>& sizes) const {
  if (power != 0) return coefficient * std::pow(static_cast<double>(base(sizes)), power);
  const int64_t sum = scale * base(sizes) + offset;
  const int64_t whole = sum / divisor - (sum % divisor < 0 ? 1 : 0);
  return is_real ? Scalar(static_cast<double>(whole)) : Scalar(whole);
}

bool Node::changes_state() const {
  const bool is_channel_norm = op.kind == "batch_norm" || op.kind == "instance_norm";
  return op.kind == "assign" || (is_channel_norm && op.flag("training") && input(3) != absent);
}

ValueId Program::add(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

void Program::prune() {
  std::vector<bool> is_needed(values.size());
  for (const ValueId value : outputs) is_needed[value] = true;
  for (const SizeRead& read : reads) is_needed[read.value] = true;
  std::vector<Node> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto is_wanted = [&](ValueId value) { return is_needed[value]; };
    if (!node->changes_state() && std::ranges::none_of(node->outputs, is_wanted)) continue;
    for (const ValueId value : node->inputs) {
      if (value != absent) is_needed[value] = true;
    }
    kept.push_back(std::move(*node));
  }
  nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));

  std::vector<Value> old = std::exchange(values, {});
  std::vector<ValueId> renamed(old.size(), absent);
  const auto rename = [&](ValueId& value) {
    if (value == absent) return;
    if (renamed[value] == absent) renamed[value] = add(std::move(old[value]));
    value = renamed[value];
  };
  std::ranges::for_each(inputs, rename);
  for (Node& node : nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
  }
  std::ranges::for_each(outputs, rename);
  for (SizeRead& read : reads) rename(read.value);

  std::vector<bool> is_used_later(values.size());
  for (const ValueId value : outputs) is_used_later[value] = true;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    node->last_uses.clear();
    for (const std::vector<ValueId>* list : {&node->outputs, &node->inputs}) {
      for (const ValueId value : *list) {
        if (value == absent || is_used_later[value]) continue;
        is_used_later[value] = true;
        node->last_uses.push_back(value);
      }
    }
  }
}

bool Program::needs_values() const {
  return std::ranges::any_of(nodes,
                             [](const Node& node) { return node.op.is_layer() || node.op.is_sized_by_values(); });
}

Device Program::device_for(const Tensors& given) const {
  const auto state = std::ranges::find(values, Role::State, &Value::role);
  return state != values.end() ? state->tensor.device() : given.empty() ? Device() : given.front().device();
}

}  // namespace hem::detail::graph

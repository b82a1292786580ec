#include "io/src/pickle_items.hpp"

#include <algorithm>

namespace hem::detail::io {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

// These may be pickled as a call on a list: a set before protocol 4, and an OrderedDict, of pairs, by Python 2.
bool is_made_from_list(std::string_view callable) {
  return callable == "collections.OrderedDict" || callable == "__builtin__.set" || callable == "builtins.set";
}

PickleItem pair_of(const Pickle& pickle, Value pair) {
  if (pair.kind == Kind::Tuple) return {pickle.element(pair, 0), pickle.element(pair, 1)};
  const std::vector<Value>& list = pickle.object(pair).items;
  require(list.size() == 2, "an OrderedDict is not made of pairs");
  return {list[0], list[1]};
}

bool is_dict(const Pickle& pickle, Value value) { return value.kind == Kind::Object && pickle.object(value).has_keys; }

// The state of a class with __slots__: its other attributes or None, and the slots.
bool has_slots(const Pickle& pickle, Value state) {
  if (state.kind != Kind::Tuple || state.size != 2 || !is_dict(pickle, pickle.element(state, 1))) return false;
  return pickle.element(state, 0).kind == Kind::Other || is_dict(pickle, pickle.element(state, 0));
}

}  // namespace

bool is_container(const Pickle& pickle, const Pickle::Object& object) {
  return object.callable.kind == Kind::Other || !object.items.empty() ||
         is_made_from_list(pickle.global_name(object.callable));
}

PickleItems items_of(const Pickle& pickle, Value container) {
  PickleItems items;
  const auto append = [&](Value value) { items.push_back({{Kind::Integer, 0, std::ssize(items)}, value}); };
  if (container.kind == Kind::Tuple) {
    for (int64_t index = 0; index < container.size; ++index) append(pickle.element(container, index));
  }
  if (container.kind != Kind::Object) return items;

  const Pickle::Object& object = pickle.object(container);
  const std::string callable = pickle.global_name(object.callable);
  if (object.has_keys) {
    for (std::size_t index = 0; index < object.items.size(); index += 2)
      items.push_back({object.items[index], object.items[index + 1]});
  } else if (object.arguments.size > 0 && is_made_from_list(callable)) {
    for (const Value value : pickle.object(pickle.element(object.arguments, 0)).items) {
      if (callable.ends_with("Dict")) {
        items.push_back(pair_of(pickle, value));
      } else {
        append(value);
      }
    }
  } else {
    std::ranges::for_each(object.items, append);
  }
  return items;
}

PickleItems attributes_of(const Pickle& pickle, const Pickle::Object& instance) {
  const Value state = instance.state;
  if (state.kind == Kind::Other) return items_of(pickle, instance.arguments);
  if (has_slots(pickle, state)) {
    PickleItems attributes = items_of(pickle, pickle.element(state, 0));
    for (const PickleItem& slot : items_of(pickle, pickle.element(state, 1))) attributes.push_back(slot);
    return attributes;
  }
  if (state.kind == Kind::Tuple || is_dict(pickle, state)) return items_of(pickle, state);
  return {{{Kind::Integer, 0, 0}, state}};
}

bool is_text(const Pickle& pickle, Value value, std::string_view wanted) {
  return value.kind == Kind::Text && pickle.string(value) == wanted;
}

Value find_item(const Pickle& pickle, const PickleItems& items, std::string_view key) {
  const auto found =
      std::ranges::find_if(items, [&](const PickleItem& item) { return is_text(pickle, item.key, key); });
  return found == items.end() ? Value() : found->value;
}

}  // namespace hem::detail::io

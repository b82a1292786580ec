#pragma once

// What the containers and instances of a pickle hold, in whichever way their writer has spelled that.

#include <string_view>
#include <vector>

#include "io/src/pickle.hpp"

namespace hem::detail::io {

struct PickleItem {
  Pickle::Value key;  // or the index
  Pickle::Value value;
};
using PickleItems = std::vector<PickleItem>;

// A list, set or dict, or a subclass of one that holds something.
bool is_container(const Pickle& pickle, const Pickle::Object& object);
// What a tuple or a container holds. Anything else holds nothing.
PickleItems items_of(const Pickle& pickle, Pickle::Value container);
// What an instance of any other class holds: its state, or else the arguments that it is made from.
PickleItems attributes_of(const Pickle& pickle, const Pickle::Object& instance);

bool is_text(const Pickle& pickle, Pickle::Value value, std::string_view wanted);
// Of the kind Other if there is none.
Pickle::Value find_item(const Pickle& pickle, const PickleItems& items, std::string_view key);

}  // namespace hem::detail::io

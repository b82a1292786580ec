#pragma once

// Arguments as Python prints them.

#include <hem/scalar.hpp>
#include <typeinfo>

#include "framework/src/check.hpp"

namespace hem::detail {

// A number as it was given: alone, or as a tuple.
inline std::string repr(const Ints& values) {
  return values.is_list() ? text(Shape(values.values())) : text(values.values().front());
}

// Without its namespaces.
std::string class_name(const std::type_info& type);

}  // namespace hem::detail

#pragma once

#include <stdexcept>

namespace hem {

/// What hem throws for bad input of any kind. A call that refuses its arguments has changed nothing.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace hem

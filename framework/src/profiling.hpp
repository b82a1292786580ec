#pragma once

#include <hem/dtype.hpp>
#include <string>

namespace hem::detail {

// What a back end tells this thread's Profiler.
struct Profiling {
  static bool is_active();
  // Credits a convolution or a matrix product to the innermost ProfileScope, if there is one.
  static void report(const std::string& algorithm, double multiply_adds, DType dtype);
};

}  // namespace hem::detail

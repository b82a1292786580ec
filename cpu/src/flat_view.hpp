#pragma once

#include <algorithm>

#include "framework/src/array.hpp"
#include "framework/src/kernels/offset_calculator.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

template <class Body>
void parallel_for_elements(int64_t count, int64_t element_cost, const Body& body) {
  parallel_for(ceil_div(count, 512), 512 * element_cost,
               [&](int64_t first, int64_t last) { body(first * 512, std::min(last * 512, count)); });
}

}  // namespace hem::detail::cpu

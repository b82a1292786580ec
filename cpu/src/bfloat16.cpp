#include "cpu/src/bfloat16.hpp"

#include <algorithm>

#include "framework/src/backend.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

Array paired(const Array& values, AxisSplit axes) {
  const auto [outer, length, inner] = axes;
  const int64_t pairs = ceil_div(length, int64_t{2});
  Array result = Array::empty({outer, pairs, inner}, DType::Float32);
  if (inner == 1) {  // the two of a pair are neighbours already
    const Array halves = Array::from_storage(result.storage, {outer, 2 * pairs}, DType::BFloat16);
    Array rows = Array::from_storage(values.storage, {outer, length}, DType::Float32);
    rows.offset = values.offset;
    assign(halves.slice(1, 0, length), rows);
    if (length % 2 != 0) fill(halves.slice(1, length, 1), 0);
    return result;
  }
  constexpr int64_t stretch = 1 << 13;
  const int64_t stretches = ceil_div(inner, stretch);
  const float* in = values.data<float>();
  float* out = result.data<float>();
  parallel_for(outer * pairs * stretches, 2 * std::min(inner, stretch), [&, pairs, axes](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      int64_t row = task;
      const int64_t start = unravel(row, stretches) * stretch;
      const int64_t second = 2 * (row % pairs) + 1;
      const float* from = in + (row / pairs * axes.length + second - 1) * axes.inner + start;
      kernel_set().make_pairs(out + row * axes.inner + start, from, second < axes.length ? from + axes.inner : nullptr,
                              std::min(stretch, axes.inner - start));
    }
  });
  return result;
}

}  // namespace hem::detail::cpu

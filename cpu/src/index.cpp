// Selection along one axis, from (outer, length, inner) to (outer, indices, inner), and its adjoint. The arrays are
// contiguous, so `index_select` copies, and `index_add` adds, one row of `inner` elements for each index.

#include <algorithm>
#include <cstring>
#include <span>

#include "cpu/src/cpu_backend.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

void CpuBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  const AxisSplit from = in.split(axis, row_major(in.rank()));
  const std::span<const int64_t> picks(indices.data<int64_t>(), indices.numel());
  for (const int64_t pick : picks) {
    if (pick < 0 || pick >= from.length) refuse_index(op, pick, from.length);
  }
  const int64_t row_bytes = from.inner * element_size(in.dtype);
  parallel_for(from.outer * std::ssize(picks), from.inner + 4, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      int64_t outer = row;
      const int64_t pick = picks[unravel(outer, std::ssize(picks))];
      std::memcpy(out.data() + row * row_bytes, in.data() + (outer * from.length + pick) * row_bytes, row_bytes);
    }
  });
}

// Indices may repeat, and two threads must not add to one row. So the threads share out the other axes, and each goes
// through all indices in order.
void CpuBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  constexpr int64_t most_columns = 1024;
  const AxisSplit to = out.split(axis, row_major(out.rank()));
  const std::span<const int64_t> picks(indices.data<int64_t>(), indices.numel());
  const int64_t column_blocks = ceil_div(to.inner, most_columns);
  with_real_type(out.dtype, [&]<class T>(T) {
    parallel_for(to.outer * column_blocks, std::ssize(picks) * std::min(to.inner, most_columns),
                 [&](int64_t first, int64_t last) {
                   for (int64_t task = first; task < last; ++task) {
                     int64_t outer = task;
                     const int64_t column = unravel(outer, column_blocks) * most_columns;
                     const int64_t columns = std::min(most_columns, to.inner - column);
                     for (int64_t row = 0; row < std::ssize(picks); ++row) {
                       if (picks[row] < 0 || picks[row] >= to.length) continue;
                       T* target = out.data<T>() + (outer * to.length + picks[row]) * to.inner + column;
                       const T* source = in.data<T>() + (outer * std::ssize(picks) + row) * to.inner + column;
                       for (int64_t i = 0; i < columns; ++i) target[i] += source[i];
                     }
                   }
                 });
  });
}

}  // namespace hem::detail::cpu

// Sums, means and extrema. A ReducePlan orders the axes so that the input reads as (outer, length, inner), with
// `length` reduced. A task takes one outer index, a chunk of the rows along `length` and a block of the inner columns,
// and leaves a partial state for each column. A second pass merges the chunks in order.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/flat_view.hpp"
#include "cpu/src/simd/reduction_kernels.hpp"
#include "framework/src/reduce_plan.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// Reduces rows [first_row, last_row) of `width` neighbouring columns to one state for each column.
template <class Reducer>
void reduce_part(const Reducer& reducer, const FlatView& source, typename Reducer::State* results, int64_t start,
                 int64_t first_row, int64_t last_row, int64_t inner, int64_t width) {
  using Value = typename Reducer::Value;
  // Short rows are read many at a time. Successive rows go to separate copies of the states, so that there are enough
  // independent additions to hide their latency.
  constexpr int64_t least_states = 16;
  const int64_t rows_per_read = width == inner ? ElementBuffer::capacity / inner : 1;
  const int64_t copies = std::min({rows_per_read, ceil_div(least_states, width), last_row - first_row});
  const int64_t period = copies * width;
  typename Reducer::State states[ElementBuffer::capacity];
  std::fill_n(states, period, reducer.start());
  ElementBuffer buffer;
  if constexpr (std::is_same_v<Reducer, SumReducer<double>>) {
    // Dense floats need no converted copy.
    const std::byte* floats = width == inner ? source.direct(start + first_row * inner, DType::Float32) : nullptr;
    if (floats != nullptr) {
      reduction_kernels<float>().accumulate(states, period, reinterpret_cast<const float*>(floats),
                                            (last_row - first_row) * width);
      first_row = last_row;
    }
  }
  for (int64_t row = first_row; row < last_row; row += rows_per_read) {
    const int64_t count = std::min(rows_per_read, last_row - row) * width;
    const auto* values =
        reinterpret_cast<const Value*>(source.read(start + row * inner, count, dtype_of<Value>(), buffer));
    for (int64_t done = 0; done < count; done += period) {
      const int64_t part = std::min(period, count - done);
      for (int64_t i = 0; i < part; ++i) {
        states[i] = reducer.merge(states[i], reducer.single(values[done + i], row + (done + i) / width));
      }
    }
  }
  for (int64_t i = period - 1; i >= width; --i) states[i - width] = reducer.merge(states[i - width], states[i]);
  std::copy_n(states, width, results);
}

template <class Reducer>
void reduce_with(const Reducer& reducer, const Array& out, const Array& in) {
  using State = typename Reducer::State;
  const ReducePlan plan(reducer.traits, out, in);
  const FlatView source(in, plan.order);
  const OffsetCalculator target(out, plan.order);
  const Elements results{out.data(), out.dtype};

  // The split depends on the shape alone, so the sums do not depend on the threads.
  constexpr int64_t wanted_tasks = 64;
  constexpr int64_t least_task_size = 1 << 14;
  const int64_t column_blocks = ceil_div(plan.inner, ElementBuffer::capacity);
  const int64_t block_width = std::min(plan.inner, ElementBuffer::capacity);
  const int64_t chunk_rows = std::max(ceil_div(plan.length, ceil_div(wanted_tasks, plan.outer * column_blocks)),
                                      least_task_size / block_width);
  const int64_t chunks = ceil_div(plan.length, chunk_rows);
  const int64_t outputs = plan.outer * plan.inner;
  const Scratch<State> partial(chunks * outputs);

  parallel_for(plan.outer * chunks * column_blocks, std::min(chunk_rows, plan.length) * block_width,
               [&](int64_t first, int64_t last) {
                 for (int64_t task = first; task < last; ++task) {
                   int64_t outer = task;
                   const int64_t column = unravel(outer, column_blocks) * ElementBuffer::capacity;
                   const int64_t chunk = unravel(outer, chunks);
                   reduce_part(reducer, source, partial.data() + chunk * outputs + outer * plan.inner + column,
                               outer * plan.length * plan.inner + column, chunk * chunk_rows,
                               std::min(plan.length, (chunk + 1) * chunk_rows), plan.inner,
                               std::min(ElementBuffer::capacity, plan.inner - column));
                 }
               });
  parallel_for(outputs, chunks, [&](int64_t first, int64_t last) {
    for (int64_t output = first; output < last; ++output) {
      State state = partial.data()[output];
      for (int64_t chunk = 1; chunk < chunks; ++chunk)
        state = reducer.merge(state, partial.data()[chunk * outputs + output]);
      reducer.finish(results, target.offset(output), state, plan.length);
    }
  });
}

}  // namespace

void CpuBackend::reduce(ReduceOp op, const Array& out, const Array& in) {
  with_reducer(op, in.dtype, [&](const auto& reducer) { reduce_with(reducer, out, in); });
}

}  // namespace hem::detail::cpu

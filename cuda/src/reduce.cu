// Sums, means, extrema and their indices, over the middle axis of (outer, length, inner). It takes two stages. In the
// first, each output is split among several threads: thread s reduces terms s, s + splits and so on, so that adjacent
// threads read adjacent elements. In the second, one thread for each output merges the partial results in order and
// stores the result. A floating-point sum with many partial results has them added by a block reduction in between;
// other reductions limit their splits instead.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/reduce_plan.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

template <class Reducer>
void reduce_with(const Gpu& gpu, const Reducer& reducer, const Array& out, const Array& in) {
  using State = typename Reducer::State;
  constexpr bool is_real_sum = std::is_same_v<State, double>;
  constexpr int64_t max_serial_merges = 512;
  const ReducePlan plan(reducer.traits, out, in);
  const int64_t length = plan.length;
  const int64_t inner = plan.inner;
  const int64_t outputs = plan.outer * inner;
  const int64_t splits = lesser(split_count(outputs, length), is_real_sum ? length : max_serial_merges);
  // The partial results, followed by one total for each output.
  const Storage workspace((splits + 1) * outputs * int64_t{sizeof(State)}, in.device());
  auto* states = reinterpret_cast<State*>(workspace.data);

  const Elements values{in.data(), in.dtype};
  const OffsetCalculator from(in, plan.order);
  launch(gpu, outputs * splits, [=] HEM_PORTABLE(int64_t outer) {
    const int64_t column = unravel(outer, inner);
    const int64_t split = unravel(outer, splits);
    State state = reducer.start();
    for (int64_t row = split; row < length; row += splits) {
      const auto value = values.load<typename Reducer::Value>(from.offset((outer * length + row) * inner + column));
      state = reducer.merge(state, reducer.single(value, row));
    }
    states[(outer * inner + column) * splits + split] = state;
  });

  const State* partial = states;
  int64_t parts = splits;
  if constexpr (is_real_sum) {
    constexpr int64_t max_serial_sums = 32;
    if (splits > max_serial_sums) {
      gpu.sum_segments(states + outputs * splits, states, outputs, splits);
      partial = states + outputs * splits;
      parts = 1;
    }
  }
  const Elements results{out.data(), out.dtype};
  const OffsetCalculator to(out, plan.order);
  launch(gpu, outputs, [=] HEM_PORTABLE(int64_t output) {
    State state = partial[output * parts];
    for (int64_t part = 1; part < parts; ++part) state = reducer.merge(state, partial[output * parts + part]);
    reducer.finish(results, to.offset(output), state, length);
  });
}

}  // namespace

void CudaBackend::reduce(ReduceOp op, const Array& out, const Array& in) {
  with_reducer(op, in.dtype, [&](const auto& reducer) { reduce_with(gpu_, reducer, out, in); });
}

void CudaBackend::map_sum(MapOp op, DType compute, const Array& out, const Shape& shape, const Shape& layout,
                          std::initializer_list<Operand> inputs) {
  const Array terms = Array::empty(shape, compute, out.device(), layout);
  map(op, compute, terms, inputs);
  reduce(ReduceOp::Sum, out, terms);
}

}  // namespace hem::detail::cuda

// Sums, means, extrema and their indices, over any axes of an array with any strides. Each is one Sum over lines.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/lines.hpp"
#include "cuda/src/reduce_plan.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

template <class Reducer>
struct Reduction {
  using State = typename Reducer::State;

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE State start() const { return reducer.start(); }
  HEM_DEVICE State merge(State a, State b) const { return reducer.merge(a, b); }

  Reducer reducer;
  Elements out;
  int64_t length;
};

// For Float32 that is dense as Lines describes it.
template <class Reducer>
struct DenseReduction : Reduction<Reducer> {
  using State = typename Reducer::State;

  HEM_DEVICE Quad<float> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE State term(NoContext /*context*/, const Quad<float>& values, int lane, int64_t place) const {
    return this->reducer.single(values[lane], place);
  }
  HEM_DEVICE void finish(int64_t line, State state) const {
    this->reducer.finish(this->out, line, state, this->length);
  }

  const float* in;
};

// The code for any strides and dtype is long, so each kernel has one copy of it.
HEM_OUT_OF_LINE int64_t offset_of(const OffsetCalculator& offsets, int64_t index) { return offsets.offset(index); }

template <class T>
HEM_OUT_OF_LINE Quad<T> load_converted(Elements in, int64_t offset, int count, int64_t stride) {
  return with_stored_type(in.dtype, [&](auto stored) {
    const auto values = load_quad(static_cast<const decltype(stored)*>(in.data) + offset, count, stride);
    return Quad<T>::from_lanes([&](int lane) { return convert<T>(values[lane]); });
  });
}

template <class Reducer>
struct AnyReduction : Reduction<Reducer> {
  using State = typename Reducer::State;
  using Value = typename Reducer::Value;

  HEM_DEVICE Quad<Value> load(const Piece& piece) const {
    int64_t row = piece.at;
    if (unravel(row, from.sizes[0]) + piece.count <= from.sizes[0]) return load_row(piece.at, piece.count);
    // The piece reaches into the next row of the array's fastest axis.
    return Quad<Value>::from_lanes([&](int lane) { return lane < piece.count ? load_row(piece.at + lane, 1)[0] : 0; });
  }
  HEM_DEVICE Quad<Value> load_row(int64_t first, int count) const {
    return load_converted<Value>(in, offset_of(from, first), count, from.strides[0]);
  }
  HEM_DEVICE State term(NoContext /*context*/, const Quad<Value>& values, int lane, int64_t place) const {
    return this->reducer.single(values[lane], renumbers ? offset_of(positions, place) : place);
  }
  HEM_OUT_OF_LINE void finish(int64_t line, State state) const {
    this->reducer.finish(this->out, offset_of(to, line), state, this->length);
  }

  Elements in;
  bool renumbers;  // whether an index is wanted, and a line's order in memory is not the one that it counts in
  OffsetCalculator to;
  OffsetCalculator from;
  OffsetCalculator positions;
};

// The lines of an input that is dense, if it is. Reduced axes on both sides of the kept ones, as in the sum of each
// channel of an NCHW array, make runs.
std::optional<Lines> dense_lines(const AxisSplit& axes, const OffsetCalculator& from) {
  if (from.is_dense()) return Lines{axes};
  const int64_t run = from.sizes[0];
  const bool has_runs = axes.inner == 1 && from.rank == 3 && from.strides[0] == 1 &&
                        from.strides[1] == axes.outer * run && from.strides[2] == run && from.sizes[2] == axes.outer;
  if (!has_runs) return std::nullopt;
  return Lines{.axes = {.outer = axes.outer, .length = run}, .runs = from.sizes[1]};
}

template <class Sum>
void reduce_lines(const Gpu& gpu, const Lines& lines, const Sum& sum) {
  with_grid(lines, [&](const auto& grid) { sum_lines(gpu, grid, sum); });
}

}  // namespace

void CudaBackend::reduce(ReduceOp op, const Array& out, const Array& in) {
  const ReduceTraits traits = traits_of(op);
  const ReducePlan plan(out, in);
  const Elements results{out.data(), out.dtype};
  const int64_t length = plan.axes.length;
  const OffsetCalculator to(out, plan.order);
  const OffsetCalculator from(in, plan.order);
  const OffsetCalculator positions(plan.positions, plan.order);
  const bool renumbers = traits.gives_index && !positions.is_dense();

  const std::optional<Lines> lines = dense_lines(plan.axes, from);
  if (in.dtype == DType::Float32 && lines && to.is_dense() && !renumbers && (traits.adds || lines->runs == 1)) {
    const float* values = in.data<float>();
    if (traits.adds)
      return reduce_lines(gpu_, *lines, DenseReduction<SumReducer<double>>{{{traits}, results, length}, values});
    return reduce_lines(gpu_, *lines, DenseReduction<ExtremumReducer<float>>{{{traits}, results, length}, values});
  }
  with_reducer(op, in.dtype, [&]<class Reducer>(const Reducer& reducer) {
    reduce_lines(
        gpu_, {plan.axes},
        AnyReduction<Reducer>{{reducer, results, length}, {in.data(), in.dtype}, renumbers, to, from, positions});
  });
}

void CudaBackend::map_sum(MapOp op, DType compute, const Array& out, const Shape& shape, const Shape& layout,
                          std::initializer_list<Operand> inputs) {
  const Array terms = Array::empty(shape, compute, out.device(), layout);
  map(op, compute, terms, inputs);
  reduce(ReduceOp::Sum, out, terms);
}

}  // namespace hem::detail::cuda

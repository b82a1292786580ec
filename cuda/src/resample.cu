// Average pooling and resizing, with one launch for each axis: from (outer, length, inner) to (outer, new length,
// inner). A thread computes a quad of outputs, each a weighted sum along that axis, in double. Sums that are few and
// long are the lines of a Sum instead. The adjoint has the terms of the transposed map, so it needs no atomics.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/lines.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct AxisResampling {
  // Adding to +0.0 would lose the sign of a copied -0.0.
  HEM_DEVICE static Quad<double> no_terms() { return Quad<double>::broadcast(-0.0); }

  HEM_DEVICE void add_term(Quad<double>& sums, int64_t outer, int64_t source, int64_t column, double weight) const {
    const Quad<T> values =
        load_quad(in + (outer * from.length + source) * from.inner + column, quad_count(column, from.inner));
    sums += Quad<double>::from_lanes([&](int lane) { return weight * values[lane]; });
  }

  T* out;
  const T* in;
  AxisSplit from;
  int64_t new_length;
  Resampling map;
  bool adjoint;
};

template <class T>
struct ShortSums {
  HEM_DEVICE void operator()(int64_t outer) const {
    const int64_t inner = axis.from.inner;
    const int64_t column = unravel(outer, quads_in(inner)) * vec_width;
    T* first = axis.out + outer * inner + column;
    const int64_t target = unravel(outer, axis.new_length);
    Quad<double> sums = axis.no_terms();
    axis.map.for_each_term(target, axis.adjoint,
                           [&](int64_t source, double weight) { axis.add_term(sums, outer, source, column, weight); });
    store_quad(first, Quad<T>::from_lanes([&](int lane) { return static_cast<T>(sums[lane]); }),
               quad_count(column, inner));
  }

  AxisResampling<T> axis;
};

// Its lines are those of an (outer * new length, parts, inner) array that is never built. The terms of a sum are dealt
// out to its parts in turn.
template <class T>
struct LongSums {
  using State = double;

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE Quad<double> load(const Piece& piece) const {
    int64_t outer = piece.at;
    const int64_t column = unravel(outer, axis.from.inner);
    const int64_t part = unravel(outer, parts);
    const int64_t target = unravel(outer, axis.new_length);
    const Resampling& map = axis.map;
    const Band band = axis.adjoint ? Band{} : map.band(target);
    const int64_t first = axis.adjoint ? map.first_reader(target) : band.first;
    const int64_t end = axis.adjoint ? map.first_beyond(target) : band.first + band.count;
    Quad<double> sums = axis.no_terms();
    for (int64_t source = first + part; source < end; source += parts)
      axis.add_term(sums, outer, source, column, axis.adjoint ? map.band(source).weight(target) : band.weight(source));
    return sums;
  }
  HEM_DEVICE State term(NoContext /*context*/, const Quad<double>& sums, int lane, int64_t /*part*/) const {
    return sums[lane];
  }
  HEM_DEVICE State start() const { return -0.0; }
  HEM_DEVICE State merge(State a, State b) const { return a + b; }
  HEM_DEVICE void finish(int64_t line, State sum) const { axis.out[line] = static_cast<T>(sum); }

  AxisResampling<T> axis;
  int64_t parts;
};

template <class T>
void resample_axis(const Gpu& gpu, const AxisResampling<T>& axis) {
  const int64_t rows = axis.from.outer * axis.new_length;
  const int64_t terms = axis.from.length / axis.new_length;
  if (!has_few_long_lines(rows * axis.from.inner, terms))
    return launch(gpu, rows * quads_in(axis.from.inner), ShortSums<T>{axis});
  constexpr int64_t terms_per_part = 8;  // which share the search for the band
  const int64_t parts = terms / terms_per_part;
  sum_lines(gpu, GridAcross({{.outer = rows, .length = parts, .inner = axis.from.inner}}), LongSums<T>{axis, parts});
}

}  // namespace

void CudaBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                           bool adjoint) {
  const Shape order = resampling_order(maps, adjoint);
  Array from = in;
  for (int64_t step = 0; step < order.rank(); ++step) {
    const int64_t axis = in.rank() - order.rank() + order[step];
    Shape shape = from.shape;
    shape[axis] = out.shape[axis];
    const Array to = step + 1 == order.rank() ? out : out.empty_like(shape, layout);
    with_real_type(out.dtype, [&]<class T>(T) {
      resample_axis<T>(gpu_, {.out = to.data<T>(),
                              .in = from.data<T>(),
                              .from = from.split(axis, layout),
                              .new_length = shape[axis],
                              .map = maps[order[step]],
                              .adjoint = adjoint});
    });
    from = to;
  }
}

}  // namespace hem::detail::cuda

// Average pooling and resizing along one axis, and their adjoints: (outer, sources, inner) to (outer, targets, inner).
// Each target is a weighted sum of a band of sources. The offsets and weights are listed once, like the rows of a
// sparse matrix, and then applied to every outer index, with the innermost loop along `inner`.

#include <algorithm>
#include <vector>

#include "cpu/src/cpu_backend.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

template <class T>
struct Term {
  int64_t offset;
  T weight;
};

// `Sum` is the type of the accumulators: double for long bands, as in global pooling, and otherwise T.
template <class Sum, class T>
void weighted_sum(T* __restrict out, const T* __restrict in, const Term<T>* first, const Term<T>* last, int64_t inner) {
  constexpr int64_t block_width = 16;
  const auto run = [&](int64_t column, int64_t count) {
    Sum sums[block_width] = {};
    for (const Term<T>* term = first; term != last; ++term) {
      for (int64_t i = 0; i < count; ++i) sums[i] += Sum{term->weight} * in[term->offset + column + i];
    }
    for (int64_t i = 0; i < count; ++i) out[column + i] = T(sums[i]);
  };
  int64_t column = 0;
  for (; column + block_width <= inner; column += block_width) run(column, block_width);
  for (; column + 4 <= inner; column += 4) run(column, 4);
  for (; column < inner; ++column) run(column, 1);
}

template <class T>
void resample_typed(T* out, const T* in, AxisSplit from, int64_t targets, const Resampling& map, bool adjoint) {
  std::vector<Term<T>> terms;
  std::vector<int64_t> starts{0};
  for (int64_t target = 0; target < targets; ++target) {
    map.for_each_term(target, adjoint,
                      [&](int64_t source, double weight) { terms.push_back({source * from.inner, T(weight)}); });
    starts.push_back(std::ssize(terms));
  }
  constexpr int64_t short_band = 32;
  const int64_t band = ceil_div(std::ssize(terms), targets);
  const auto sum = band <= short_band ? weighted_sum<T, T> : weighted_sum<double, T>;
  parallel_for(from.outer * targets, from.inner * band + 4, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      int64_t outer = row;
      const int64_t target = unravel(outer, targets);
      sum(out + row * from.inner, in + outer * from.length * from.inner, terms.data() + starts[target],
          terms.data() + starts[target + 1], from.inner);
    }
  });
}

}  // namespace

void CpuBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                          bool adjoint) {
  const int64_t axis = in.rank() - std::ssize(maps);
  const Resampling& map = maps.front();
  with_real_type(out.dtype, [&]<class T>(T) {
    resample_typed(out.data<T>(), in.data<T>(), in.split(axis, layout), out.shape[axis], map, adjoint);
  });
}

}  // namespace hem::detail::cpu

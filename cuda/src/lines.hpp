#pragma once

// A line is the elements along one axis that an op treats together, such as the scores of one sample. Ops on lines are
// made of two steps: sums over each line, and then a pass with one thread for each element.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

// The lines along the middle axis of a dense (outer, length, inner) array. They are numbered as (outer, inner).
struct Lines {
  AxisSplit axes;

  HEM_PORTABLE int64_t count() const { return axes.outer * axes.inner; }
  HEM_PORTABLE int64_t element(int64_t line, int64_t place) const {
    const int64_t column = unravel(line, axes.inner);
    return (line * axes.length + place) * axes.inner + column;
  }
};

// An element, its line, and its place in the line.
struct LinePlace {
  int64_t at;
  int64_t line;
  int64_t place;
};

template <class Body>
void for_each_element(const Gpu& gpu, const Lines& lines, const Body& body) {
  launch(gpu, lines.count() * lines.axes.length, [=] HEM_PORTABLE(int64_t at) {
    int64_t outer = at;
    const int64_t column = unravel(outer, lines.axes.inner);
    const int64_t place = unravel(outer, lines.axes.length);
    body(LinePlace{.at = at, .line = outer * lines.axes.inner + column, .place = place});
  });
}

struct TermPair {
  double first = 0;
  double second = 0;
};

// Float64 (2, lines): the two sums of `terms(LinePlace)` over each line. A line is split among several threads, of
// which thread s takes the places s, s + splits and so on, and a block reduction then adds their sums.
template <class Terms>
Array sum_lines(const Gpu& gpu, const Lines& lines, const Terms& terms) {
  const int64_t count = lines.count();
  const int64_t splits = split_count(count, lines.axes.length);
  Array partial = Array::empty({2, count, splits}, DType::Float64, gpu.device());
  auto* results = partial.data<double>();
  launch(gpu, count * splits, [=] HEM_PORTABLE(int64_t outer) {
    const int64_t column = unravel(outer, lines.axes.inner);
    const int64_t split = unravel(outer, splits);
    const int64_t line = outer * lines.axes.inner + column;
    TermPair sums;
    for (int64_t place = split; place < lines.axes.length; place += splits) {
      const TermPair term = terms(LinePlace{
          .at = (outer * lines.axes.length + place) * lines.axes.inner + column, .line = line, .place = place});
      sums = {sums.first + term.first, sums.second + term.second};
    }
    results[line * splits + split] = sums.first;
    results[(count + line) * splits + split] = sums.second;
  });
  if (splits == 1) return partial;
  Array totals = partial.empty_like({2, count});
  gpu.sum_segments(totals.data<double>(), results, totals.numel(), splits);
  return totals;
}

// The sums that `sum_lines` gave, for a kernel to read.
struct LineSums {
  explicit LineSums(const Array& sums) : first(sums.data<double>()), second(first + sums.numel() / 2) {}

  const double* first;
  const double* second;
};

}  // namespace hem::detail::cuda

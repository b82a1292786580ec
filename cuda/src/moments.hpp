#pragma once

#include "cuda/src/lines.hpp"

namespace hem::detail::cuda {

// The base of a Sum for the mean and the biased variance of each line. It adds up the distances from the line's first
// value, and their squares. Summing the values themselves would let a large mean swamp a small variance.
template <class T>
struct SumOfMoments : SumOfPairs {
  SumOfMoments(const T* in, const Lines& lines) : in(in), lines(lines) {}

  HEM_DEVICE T prepare(int64_t line) const { return in[lines.element(line, 0)]; }
  HEM_DEVICE Quad<T> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE State term(T origin, const Quad<T>& values, int lane, int64_t /*place*/) const {
    const double distance = static_cast<double>(values[lane]) - origin;
    return {distance, distance * distance};
  }

  HEM_DEVICE double mean(int64_t line, State sums) const { return prepare(line) + averaged(sums.first); }
  HEM_DEVICE double variance(State sums) const {
    const double distance = averaged(sums.first);
    return greater(averaged(sums.second) - distance * distance, 0.0);
  }
  HEM_DEVICE double averaged(double sum) const { return sum / static_cast<double>(lines.length()); }

  const T* in;
  Lines lines;
};

}  // namespace hem::detail::cuda

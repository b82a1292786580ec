#pragma once

#include <cmath>

#include "cuda/src/lines.hpp"

namespace hem::detail::cuda {

// The largest of some scores, and the sum of exp(score - largest). One pass finds both: the sum is scaled down whenever
// a larger score turns up.
template <class T>
struct Exponentials {
  HEM_DEVICE static Exponentials none() { return {-INFINITY, 0}; }
  HEM_DEVICE static Exponentials of(T score) { return {score, 1}; }

  HEM_DEVICE static Exponentials merge(Exponentials a, Exponentials b) {
    const Exponentials high = a.largest < b.largest ? b : a;
    const Exponentials low = a.largest < b.largest ? a : b;
    // Two infinities have no distance.
    const double scale = low.largest == high.largest ? T(1) : std::exp(low.largest - high.largest);
    return {high.largest, std::fma(low.sum, scale, high.sum)};
  }

  // As in PyTorch, a line whose largest score is infinite has no softmax.
  HEM_DEVICE double total() const { return std::isinf(largest) ? NAN : sum; }

  T largest;
  double sum;
};

// The Sum that softmax needs. It leaves the Exponentials of each line in `results`.
template <class T>
struct SumOfExponentials {
  using State = Exponentials<T>;

  static Array workspace(const Gpu& gpu, const Lines& lines) {
    return Array::empty({lines.count() * int64_t{sizeof(State)}}, DType::UInt8, gpu.device());
  }

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE Quad<T> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE State term(NoContext /*context*/, const Quad<T>& scores, int lane, int64_t /*place*/) const {
    return State::of(scores[lane]);
  }
  HEM_DEVICE State start() const { return State::none(); }
  HEM_DEVICE State merge(State a, State b) const { return State::merge(a, b); }
  HEM_DEVICE void finish(int64_t line, State state) const { results[line] = state; }

  const T* in;
  State* results;
};

}  // namespace hem::detail::cuda

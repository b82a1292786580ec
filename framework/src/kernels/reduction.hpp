#pragma once

#include <limits>
#include <type_traits>

#include "framework/src/kernels/convert.hpp"
#include "framework/src/kernels/elementwise.hpp"

namespace hem::detail {

enum class ReduceOp : std::uint8_t { Sum, Mean, Max, Min, ArgMax, ArgMin };

// A reducer makes a State of each element with `single`, joins States with `merge`, and stores the last one with
// `finish`. `start` is the State of no elements. Reducers work on double or int64, whatever the dtype, which keeps long
// sums accurate.
template <class T>
struct SumReducer {
  using Value = T;
  using State = T;
  ReduceOp op;

  HEM_PORTABLE State start() const { return 0; }
  HEM_PORTABLE State single(T value, int64_t /*index*/) const { return value; }
  HEM_PORTABLE State merge(State a, State b) const { return T(wrapping(a) + wrapping(b)); }
  HEM_PORTABLE void finish(const Elements& out, int64_t place, State state, int64_t count) const {
    out.store(place, op == ReduceOp::Mean ? state / static_cast<T>(count) : state);
  }
};

// Finds the first NaN or else the first extreme, in whatever order the states are merged.
template <class T>
struct ExtremumReducer {
  using Value = T;
  struct State {
    T value;
    int64_t index;  // -1 before any element
  };
  ReduceOp op;

  HEM_PORTABLE State start() const { return {0, -1}; }
  HEM_PORTABLE State single(T value, int64_t index) const { return {value, index}; }
  HEM_PORTABLE State merge(State a, State b) const {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  HEM_PORTABLE void finish(const Elements& out, int64_t place, State state, int64_t /*count*/) const {
    if (op == ReduceOp::ArgMax || op == ReduceOp::ArgMin) return out.store(place, state.index);
    out.store(place, state.value);
  }

 private:
  HEM_PORTABLE bool beats(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a)) return !std::isnan(b);
    }
    return op == ReduceOp::Max || op == ReduceOp::ArgMax ? a > b : a < b;
  }
};

template <class Body>
void with_reducer(ReduceOp op, DType input, const Body& body) {
  const bool is_real = is_floating_point(input);
  switch (op) {
    case ReduceOp::Sum:
    case ReduceOp::Mean:
      return is_real ? body(SumReducer<double>{op}) : body(SumReducer<int64_t>{op});
    case ReduceOp::Max:
    case ReduceOp::Min:
    case ReduceOp::ArgMax:
    case ReduceOp::ArgMin:
      return is_real ? body(ExtremumReducer<double>{op}) : body(ExtremumReducer<int64_t>{op});
  }
  unhandled("ReduceOp", op);
}

}  // namespace hem::detail

#pragma once

#include <limits>
#include <type_traits>

#include "framework/src/kernels/convert.hpp"
#include "framework/src/kernels/elementwise.hpp"

namespace hem::detail {

enum class ReduceOp : std::uint8_t { Sum, Mean, Max, Min, ArgMax, ArgMin };

// All that the reducers and their callers need to know of an op.
struct ReduceTraits {
  bool adds = false;  // or else it picks an extreme
  bool divides = false;
  bool seeks_max = false;
  bool gives_index = false;
};

inline ReduceTraits traits_of(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum:
      return {.adds = true};
    case ReduceOp::Mean:
      return {.adds = true, .divides = true};
    case ReduceOp::Max:
      return {.seeks_max = true};
    case ReduceOp::Min:
      return {.seeks_max = false};
    case ReduceOp::ArgMax:
      return {.seeks_max = true, .gives_index = true};
    case ReduceOp::ArgMin:
      return {.seeks_max = false, .gives_index = true};
  }
  unhandled("ReduceOp", op);
}

// A reducer makes a State of each element with `single`, joins States with `merge`, and stores the last one with
// `finish`. `start` is the State of no elements. Reducers work on double or int64, whatever the dtype, which keeps long
// sums accurate. The CPU gives them the results of whole tiles as their elements.
template <class T>
struct SumReducer {
  using Value = T;
  using State = T;
  ReduceTraits traits;

  HEM_PORTABLE State start() const { return 0; }
  HEM_PORTABLE State single(T value, int64_t /*index*/) const { return value; }
  HEM_PORTABLE State merge(State a, State b) const { return T(wrapping(a) + wrapping(b)); }
  HEM_PORTABLE void finish(const Elements& out, int64_t place, State state, int64_t count) const {
    out.store(place, traits.divides ? state / static_cast<T>(count) : state);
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
  ReduceTraits traits;

  HEM_PORTABLE State start() const { return {0, -1}; }
  HEM_PORTABLE State single(T value, int64_t index) const { return {value, index}; }
  HEM_PORTABLE State merge(State a, State b) const {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  HEM_PORTABLE void finish(const Elements& out, int64_t place, State state, int64_t /*count*/) const {
    if (traits.gives_index) return out.store(place, state.index);
    out.store(place, state.value);
  }

 private:
  HEM_PORTABLE bool beats(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a)) return !std::isnan(b);
    }
    return traits.seeks_max ? a > b : a < b;
  }
};

template <class Body>
void with_reducer(ReduceOp op, DType input, const Body& body) {
  const ReduceTraits traits = traits_of(op);
  if (is_floating_point(input))
    return traits.adds ? body(SumReducer<double>{traits}) : body(ExtremumReducer<double>{traits});
  return traits.adds ? body(SumReducer<int64_t>{traits}) : body(ExtremumReducer<int64_t>{traits});
}

}  // namespace hem::detail

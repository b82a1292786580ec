#pragma once

// A line is the elements along one axis that an op treats together, such as the scores of one sample. `Lines` lets a
// kernel be written once for both ways in which they can lie: one line along the vectors, or one line in each lane.
// Either way a reduction gives a vector, in which each lane has the result of its own line.

#include "cpu/src/simd/reduction.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Combines all lanes, and leaves the result in each.
template <class T, int Distance = lanes<T> / 2, class Combine>
[[gnu::always_inline]] inline Vector<T> across_lanes(Vector<T> values, Combine combine) {
  using Lanes [[gnu::vector_size(sizeof(Vector<T>))]] = T;
  const auto own = __builtin_bit_cast(Lanes, values);
  const auto partners = [&]<int... Lane>(std::integer_sequence<int, Lane...>) __attribute__((always_inline)) {
    return __builtin_bit_cast(Vector<T>, __builtin_shufflevector(own, own, (Lane ^ Distance)...));
  }(std::make_integer_sequence<int, lanes<T>>());
  if constexpr (Distance == 1) {
    return combine(values, partners);
  } else {
    return across_lanes<T, Distance / 2>(combine(values, partners), combine);
  }
}

template <class T>
struct VectorPair {
  Vector<T> first;
  Vector<T> second;
};

// A sum of many terms, which carries the rounding error of each addition over to the next (Kahan's method).
template <class T>
struct CompensatedSum {
  void add(Vector<T> term) {
    const Vector<T> corrected = term - excess;
    const Vector<T> next = total + corrected;
    const Vector<T> error = (next - total) - corrected;
    excess = select(abs(error) < Vector<T>(INFINITY), error, Vector<T>(0));
    total = next;
  }

  Vector<T> total = Vector<T>(0);
  Vector<T> excess = Vector<T>(0);
};

// The functions that its methods take are called as `term(at, access)`, for the vector at the offset `at`.
template <class T>
class Lines {
 public:
  using V = Vector<T>;

  // One contiguous line.
  static Lines along(int64_t start, int64_t length) { return {start, start + length, lanes<T>, length, true}; }
  // `count` neighbouring lines, or as many as there are lanes, whose own elements are `stride` apart.
  static Lines across(int64_t start, int64_t length, int64_t stride, int64_t count) {
    return {start, start + length * stride, stride, count, false};
  }

  template <class Body>
  void for_each(const Body& body) const {
    for (int64_t at = start_; at < end_; at += step_) body(at, access(at));
  }

  // A NaN may be lost.
  V max(const T* in) const {
    V largest(-INFINITY);
    for_each(
        [&](int64_t at, Clipped<T> part) { largest = xsimd::max(largest, part.keep(part.load(in + at), largest)); });
    return is_along_ ? across_lanes(largest, [](V a, V b) { return xsimd::max(a, b); }) : largest;
  }

  template <class Term>
  V sum(const Term& term) const {
    return sums([&](int64_t at, Clipped<T> part) { return VectorPair<T>{term(at, part), V(0)}; }).first;
  }

  // Two sums in one pass. Only the sums of whole blocks are compensated, which costs next to nothing.
  template <class Term>
  VectorPair<T> sums(const Term& term) const {
    constexpr int64_t block_steps = 32;
    CompensatedSum<T> first, second;
    for (int64_t at = start_;;) {
      VectorPair<T> block{V(0), V(0)};
      for (const int64_t end = lesser(at + block_steps * step_, end_); at < end; at += step_) {
        const Clipped<T> part = access(at);
        const VectorPair<T> terms = term(at, part);
        block = {block.first + part.keep(terms.first, V(0)), block.second + part.keep(terms.second, V(0))};
      }
      if (at >= end_) return {joined(first.total + block.first), joined(second.total + block.second)};
      first.add(block.first);
      second.add(block.second);
    }
  }

  // From an array with one value for each line.
  V load_each(const T* values) const { return is_along_ ? V(*values) : Clipped<T>{count_}.load(values); }

 private:
  Lines(int64_t start, int64_t end, int64_t step, int64_t count, bool is_along)
      : start_(start), end_(end), step_(step), count_(count), is_along_(is_along) {}

  Clipped<T> access(int64_t at) const { return {is_along_ ? end_ - at : count_}; }
  V joined(V sums) const { return is_along_ ? across_lanes(sums, Plus<T>{}) : sums; }

  int64_t start_;
  int64_t end_;
  int64_t step_;
  int64_t count_;
  bool is_along_;
};

template <class T>
T first_lane(Vector<T> values) {
  T all[lanes<T>];
  values.store_unaligned(all);
  return all[0];
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

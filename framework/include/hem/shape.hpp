#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <utility>
#include <vector>

namespace hem {

using std::int64_t;

/// The most axes that a tensor may have.
inline constexpr int64_t max_rank = 32;

/// One integer for each axis: sizes, strides or axis numbers. Up to six need no allocation.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> values);
  Shape(const std::vector<int64_t>& values);

  /// `rank` copies of `value`.
  static Shape filled(int64_t rank, int64_t value);

  /// The number of axes; `size` and `empty` count those too, not the elements.
  int64_t rank() const { return spilled_.empty() ? local_rank_ : static_cast<int64_t>(spilled_.size()); }
  std::size_t size() const { return static_cast<std::size_t>(rank()); }
  bool empty() const { return rank() == 0; }
  /// The product of the sizes. Throws if one is negative or if the product overflows.
  int64_t numel() const;

  /// Iterators over the axes.
  const int64_t* begin() const { return spilled_.empty() ? local_.data() : spilled_.data(); }
  int64_t* begin() { return spilled_.empty() ? local_.data() : spilled_.data(); }
  const int64_t* end() const { return begin() + rank(); }
  int64_t* end() { return begin() + rank(); }
  /// Unchecked, like a vector's. `Tensor::size` checks its axis and takes negative ones.
  int64_t operator[](int64_t axis) const { return begin()[axis]; }
  int64_t& operator[](int64_t axis) { return begin()[axis]; }

  /// As on a vector, but by position. A position that is negative or out of range throws.
  void push_back(int64_t value);
  void insert(int64_t axis, int64_t value);
  void erase(int64_t axis);

  bool operator==(const Shape& other) const {
    bool equal = rank() == other.rank();
    for (int64_t axis = 0; equal && axis < rank(); ++axis) equal = (*this)[axis] == other[axis];
    return equal;
  }

 private:
  std::array<int64_t, 6> local_{};
  int64_t local_rank_ = 0;
  std::vector<int64_t> spilled_;  // all values, once they outgrow `local_`
};

/// Prints as a Python tuple: `(2, 3)`, `(2,)` or `()`.
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// An argument that is one value for all axes or a list of values: `.stride = 2` or `.stride = {2, 1}`.
template <class T>
class OneOrList {
 public:
  OneOrList(T value) : values_{std::move(value)}, is_list_(false) {}
  OneOrList(std::initializer_list<T> values) : values_(values) {}
  OneOrList(const std::vector<T>& values) : values_(values) {}

  /// False for a bare value, which `values` then holds alone; `{2}` is a list.
  bool is_list() const { return is_list_; }
  const std::vector<T>& values() const& { return values_; }
  std::vector<T> values() const&& { return values_; }

 private:
  std::vector<T> values_;
  bool is_list_ = true;
};

/// Sizes, amounts or axes: `3` or `{3, 5}`.
using Ints = OneOrList<int64_t>;

}  // namespace hem

#include <algorithm>
#include <hem/shape.hpp>

#include "framework/src/check.hpp"

namespace hem {

Shape::Shape(std::initializer_list<int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

Shape::Shape(const std::vector<int64_t>& values) {
  for (const int64_t value : values) push_back(value);
}

Shape Shape::filled(int64_t rank, int64_t value) {
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(value);
  return shape;
}

int64_t Shape::numel() const {
  // Empty axes count as 1 in the check, because the strides of an empty tensor must not overflow either.
  int64_t product = 1;
  bool has_empty_axis = false;
  for (const int64_t size : *this) {
    detail::require(size >= 0, "shape ", *this, " has a negative size");
    has_empty_axis |= size == 0;
    const bool overflows = __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product);
    detail::require(!overflows && product <= detail::max_extent, "shape ", *this, " has too many elements");
  }
  return has_empty_axis ? 0 : product;
}

void Shape::push_back(int64_t value) {
  if (spilled_.empty() && local_rank_ < std::ssize(local_)) {
    local_[local_rank_++] = value;
    return;
  }
  if (spilled_.empty()) spilled_.assign(local_.begin(), local_.end());
  local_rank_ = 0;
  spilled_.push_back(value);
}

void Shape::insert(int64_t axis, int64_t value) {
  detail::require(axis >= 0 && axis <= rank(), "Shape::insert: ", *this, " has no place ", axis);
  push_back(value);
  std::rotate(begin() + axis, end() - 1, end());
}

void Shape::erase(int64_t axis) {
  detail::require(axis >= 0 && axis < rank(), "Shape::erase: ", *this, " has no axis ", axis);
  std::copy(begin() + axis + 1, end(), begin() + axis);
  if (spilled_.empty()) {
    --local_rank_;
  } else {
    spilled_.pop_back();
  }
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << '(';
  for (int64_t axis = 0; axis < shape.rank(); ++axis) stream << (axis > 0 ? ", " : "") << std::to_string(shape[axis]);
  return stream << (shape.rank() == 1 ? ",)" : ")");
}

}  // namespace hem

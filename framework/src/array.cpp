#include "framework/src/array.hpp"

#include <algorithm>
#include <numeric>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"
#include "framework/src/recycler.hpp"

namespace hem::detail {
namespace {

int64_t checked_numel(const Shape& shape) {
  require(shape.rank() <= max_rank, "a tensor has at most ", max_rank, " axes, got ", shape.rank());
  return shape.numel();
}

// No Array is made with an unknown dtype, so no kernel meets one.
int64_t checked_bytes(const Shape& shape, DType dtype) {
  if (element_size(dtype) == 0) unhandled("DType", dtype);
  return checked_numel(shape) * element_size(dtype);
}

Shape dense_strides(const Shape& shape, const Shape& layout) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int64_t place = shape.rank() - 1; place >= 0; --place) {
    strides[layout[place]] = stride;
    stride *= std::max<int64_t>(shape[layout[place]], 1);
  }
  return strides;
}

std::shared_ptr<Storage> new_storage(int64_t bytes, Device device) {
  std::shared_ptr<Storage> storage = make_recycled<Storage>(bytes, device);
  note_storage(storage);
  return storage;
}

}  // namespace

Shape row_major(int64_t rank) {
  Shape layout = Shape::filled(rank, 0);
  std::iota(layout.begin(), layout.end(), 0);
  return layout;
}

Shape channels_last(int64_t rank) {
  Shape layout = row_major(rank);
  if (rank > 2) std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return layout;
}

Array Array::empty(const Shape& shape, DType dtype, Device device, const Shape& layout) {
  const int64_t bytes = checked_bytes(shape, dtype);
  return {
      .storage = new_storage(bytes, device), .shape = shape, .strides = dense_strides(shape, layout), .dtype = dtype};
}

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  return empty(shape, dtype, device, row_major(shape.rank()));
}

Array Array::from_storage(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype) {
  checked_bytes(shape, dtype);
  return {.storage = std::move(storage),
          .shape = shape,
          .strides = dense_strides(shape, row_major(shape.rank())),
          .dtype = dtype};
}

Array Array::empty_like() const {
  if (!is_contiguous()) return empty_like(shape, layout());
  return {.storage = new_storage(bytes(), device()), .shape = shape, .strides = strides, .dtype = dtype};
}

int64_t Array::numel() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()); }

Shape Array::layout() const {
  Shape order = row_major(rank());
  if (is_dense(order)) return order;
  if (Shape last = channels_last(rank()); is_dense(last)) return last;
  // An axis of size 1 or stride 0 says nothing of the order, so it keeps its place.
  Shape places;
  for (const int64_t axis : order) {
    if (shape[axis] > 1 && strides[axis] > 0) places.push_back(axis);
  }
  Shape sorted = places;
  std::sort(sorted.begin(), sorted.end(),
            [this](int64_t a, int64_t b) { return strides[a] != strides[b] ? strides[a] > strides[b] : a < b; });
  for (int64_t i = 0; i < places.rank(); ++i) order[places[i]] = sorted[i];
  return order;
}

bool Array::is_dense(const Shape& in_layout) const {
  int64_t expected = 1;
  for (int64_t place = rank() - 1; place >= 0; --place) {
    const int64_t axis = in_layout[place];
    if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool Array::is_contiguous() const {
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool Array::repeats_elements() const {
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return numel() > 0;
  }
  return false;
}

AxisSplit Array::split(int64_t axis, const Shape& in_layout) const {
  AxisSplit result{.length = shape[axis]};
  int64_t* extent = &result.outer;
  for (const int64_t other : in_layout) {
    if (other == axis) {
      extent = &result.inner;
    } else {
      *extent *= shape[other];
    }
  }
  return result;
}

Array Array::permute(const Shape& axes) const {
  Array result = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[axes[axis]];
    result.strides[axis] = strides[axes[axis]];
  }
  return result;
}

Array Array::expand(const Shape& new_shape) const {
  checked_numel(new_shape);
  Array result{.storage = storage,
               .offset = offset,
               .shape = new_shape,
               .strides = Shape::filled(new_shape.rank(), 0),
               .dtype = dtype};
  const int64_t added = new_shape.rank() - rank();
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == new_shape[added + axis]) result.strides[added + axis] = strides[axis];
  }
  return result;
}

Array Array::slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Array result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Array Array::select(int64_t axis, int64_t index) const {
  Array result = slice(axis, index, 1);
  result.shape.erase(axis);
  result.strides.erase(axis);
  return result;
}

std::optional<Array> Array::view(const Shape& new_shape) const {
  checked_numel(new_shape);
  Array result{.storage = storage,
               .offset = offset,
               .shape = new_shape,
               .strides = dense_strides(new_shape, row_major(new_shape.rank())),
               .dtype = dtype};
  if (is_contiguous()) return result;
  // Works from the last axis. Old axes are joined into a run until its length is a multiple of the new size, and the
  // new axis is then divided out of it. Two axes can be joined only if the outer stride spans the inner axis exactly.
  int64_t old_axis = rank() - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (int64_t axis = new_shape.rank() - 1; axis >= 0; --axis) {
    for (; run % new_shape[axis] != 0; --old_axis) {
      if (shape[old_axis] == 1) continue;
      if (run == 1) stride = strides[old_axis];
      if (strides[old_axis] != run * stride) return std::nullopt;
      run *= shape[old_axis];
    }
    result.strides[axis] = stride;
    stride *= new_shape[axis];
    run /= new_shape[axis];
  }
  return result;
}

Array Array::reshaped(const Shape& new_shape) const {
  if (std::optional<Array> result = view(new_shape)) return *std::move(result);
  return copy_of(*this, row_major(rank())).reshaped(new_shape);
}

}  // namespace hem::detail

#include <algorithm>

#include "autograd/src/op.hpp"

namespace hem::detail {
namespace {

// The number of elements from the first to the last in memory, gaps included.
int64_t span_of(const Array& array) {
  if (array.numel() == 0) return 0;
  int64_t span = 1;
  for (int64_t axis = 0; axis < array.rank(); ++axis) {
    const int64_t steps = array.shape[axis] - 1;
    require(steps == 0 || array.strides[axis] <= (max_extent - span) / steps, "from_blob: the strides ", array.strides,
            " are too large for shape ", array.shape);
    span += steps * array.strides[axis];
  }
  return span;
}

// Whether two elements may have one address. They cannot if each stride is at least the span of the axes with smaller
// strides.
bool may_overlap(const Array& array) {
  Shape axes = row_major(array.rank());
  std::ranges::sort(axes, {}, [&](int64_t axis) { return array.strides[axis]; });
  int64_t covered = 1;
  for (const int64_t axis : axes) {
    if (array.shape[axis] > 1 && array.strides[axis] < covered) return true;
    covered += (array.shape[axis] - 1) * array.strides[axis];
  }
  return false;
}

}  // namespace

Tensor wrap_buffer(const void* data, bool is_const, std::optional<DType> pointed_to, const Shape& shape,
                   const BlobOptions& options) {
  require(pointed_to || options.dtype, "from_blob: a void pointer needs .dtype");
  const DType dtype = options.dtype ? *options.dtype : pointed_to.value_or(DType::Float32);
  require(pointed_to.value_or(dtype) == dtype, "from_blob: the pointer is to ", pointed_to.value_or(dtype),
          ", but .dtype is ", dtype, "; cast it to void* if that is meant");
  backend(options.device);  // throws if there is no such GPU
  Array array = Array::from_storage(nullptr, shape, dtype);
  if (options.strides) {
    require(
        options.strides->rank() == shape.rank() &&
            std::ranges::all_of(*options.strides, [](int64_t stride) { return stride >= 0 && stride <= max_extent; }),
        "from_blob: shape ", shape, " needs a stride for each axis, from 0 to 2^59, got ", *options.strides);
    array.strides = *options.strides;
  }
  const int64_t span = span_of(array);
  require(data != nullptr || span == 0, "from_blob: the pointer is null");
  require(reinterpret_cast<std::uintptr_t>(data) % element_size(dtype) == 0, "from_blob: elements of ", dtype,
          " must be aligned to ", element_size(dtype), " bytes");

  auto external = std::make_unique<ExternalBuffer>();
  if (is_const) external->why_read_only = "it wraps a const buffer";
  if (span > 0 && may_overlap(array)) external->why_read_only = "it wraps a buffer with strides that may overlap";
  array.storage = std::make_shared<Storage>(static_cast<std::byte*>(const_cast<void*>(data)),
                                            span * element_size(dtype), options.device, std::move(external));
  Tensor result = wrap(std::move(array));
  // Last, so that the buffer stays the caller's if anything fails.
  array_of(result).storage->external->deleter = options.deleter;
  return result;
}

}  // namespace hem::detail

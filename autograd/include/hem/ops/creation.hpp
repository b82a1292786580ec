#pragma once

#include <functional>
#include <hem/tensor.hpp>
#include <initializer_list>
#include <optional>
#include <vector>

namespace hem {

/// How `from_blob` sees a buffer.
struct BlobOptions {
  std::optional<Shape> strides = {};        ///< in elements; row-major by default
  std::function<void(void*)> deleter = {};  ///< called once, when the last view has gone; it must not throw
  std::optional<DType> dtype = {};          ///< for a void pointer
  Device device = {};                       ///< where the buffer is
};

namespace detail {
Tensor from_host(const void* values, int64_t count, DType dtype, const TensorOptions& options);
Tensor from_flags(const std::vector<bool>& flags, const TensorOptions& options);
Tensor wrap_buffer(const void* data, bool is_const, std::optional<DType> pointed_to, const Shape& shape,
                   const BlobOptions& options);
}  // namespace detail

/// A 1d tensor that holds a copy of the values, by default with their own type: `{1.0, 2.0}` is Float64.
template <class T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return detail::from_host(values.begin(), std::ssize(values), dtype_of<T>(), options);
}

/// The same, from a vector.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    return detail::from_flags(values, options);
  } else {
    return detail::from_host(values.data(), std::ssize(values), dtype_of<T>(), options);
  }
}

/// A tensor on the caller's own buffer, with no copy. Without a deleter, the buffer must outlive the tensor, its views
/// and any tape that saved it. A const buffer is never written to. If this throws, the deleter is not called.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  if constexpr (std::is_void_v<T>) {
    return detail::wrap_buffer(data, std::is_const_v<T>, std::nullopt, shape, options);
  } else {
    return detail::wrap_buffer(data, std::is_const_v<T>, dtype_of<std::remove_const_t<T>>(), shape, options);
  }
}

/// Uninitialised elements. Like `zeros`, `ones`, `rand` and `randn`, Float32 by default.
Tensor empty(const Shape& shape, const TensorOptions& options = {}, MemoryFormat format = MemoryFormat::Contiguous);
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// The default dtype follows the value's type: Bool, Int64 or Float32.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// These take the shape, dtype and device of `other`, but not its order in memory.
Tensor empty_like(const Tensor& other, MemoryFormat format = MemoryFormat::Contiguous);
Tensor zeros_like(const Tensor& other);
Tensor ones_like(const Tensor& other);
Tensor full_like(const Tensor& other, Scalar value);
/// The same, with the draws of `rand` and `randn`.
Tensor rand_like(const Tensor& other, Generator& generator = default_generator());
Tensor randn_like(const Tensor& other, Generator& generator = default_generator());

/// From `start` up to but not including `end`. By default Int64 if all three are integers, or else Float32.
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar end, const TensorOptions& options = {});
/// `steps` evenly spaced values from `start` to `end`, both included. Float32 by default.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {}, Generator& generator = default_generator());
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {}, Generator& generator = default_generator());
/// Uniform integers in [low, high). Int64 by default.
Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options = {},
               Generator& generator = default_generator());
/// The integers from 0 to `count - 1` in a random order. Int64 by default.
Tensor randperm(int64_t count, const TensorOptions& options = {}, Generator& generator = default_generator());

}  // namespace hem

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <hem/device.hpp>
#include <hem/dtype.hpp>
#include <hem/shape.hpp>
#include <memory>
#include <optional>
#include <string_view>

#include "framework/src/step_observer.hpp"

namespace hem::detail {

// What a Storage knows of a buffer that belongs to the user, who has wrapped it with `from_blob`.
struct ExternalBuffer {
  std::function<void(void*)> deleter;
  const char* why_read_only = nullptr;  // nullptr if hem may write to it
};

// A block of memory on a device, shared by all views of it.
struct Storage {
  Storage(int64_t bytes, Device device);
  Storage(std::byte* data, int64_t bytes, Device device, std::unique_ptr<ExternalBuffer> external)
      : data(data), bytes(bytes), device(device), external(std::move(external)) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  // It compares addresses, because wrapping one buffer twice gives two storages.
  bool overlaps(const Storage& other) const {
    return device == other.device && std::less()(data, other.data + other.bytes) &&
           std::less()(other.data, data + bytes);
  }
  // Throws in the name of `op` unless an in-place op may change this memory.
  void require_writable(std::string_view op) const;

  std::byte* data;
  int64_t bytes;
  Device device;
  std::uint64_t version = 0;                 // counts writes, so that the tape can tell that a saved tensor is stale
  std::atomic<int> views = 0;                // the live tensors that are views of another one in this memory
  std::unique_ptr<ExternalBuffer> external;  // empty for memory from hem's allocator
};

// Does nothing unless a StepObserver is installed, which only hem::capture and graph/ do.
inline void note_storage(const std::shared_ptr<Storage>& storage) {
  if (StepObserver* observer = StepObserver::current()) observer->on_storage(storage);
}

// A layout lists the axes in memory order, outermost first. For (N, C, H, W), row-major is (0, 1, 2, 3) and
// channels-last is (0, 2, 3, 1). An array is dense in a layout if its elements fill a block of memory in that order,
// and contiguous if it is dense in row-major.
Shape row_major(int64_t rank);
Shape channels_last(int64_t rank);

// A dense array seen as (outer, length, inner): the axes before a chosen one, that axis, and the axes after it.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// A strided view of a Storage. It does no arithmetic, and its methods trust their arguments.
struct Array {
  static Array empty(const Shape& shape, DType dtype, Device device, const Shape& layout);
  static Array empty(const Shape& shape, DType dtype, Device device = {});
  // Row-major, from the start of that storage.
  static Array from_storage(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype);
  // New storage with this array's dtype and device.
  Array empty_like(const Shape& new_shape, const Shape& new_layout) const {
    return empty(new_shape, dtype, device(), new_layout);
  }
  Array empty_like(const Shape& new_shape) const { return empty(new_shape, dtype, device()); }
  // The same, in this array's shape and layout.
  Array empty_like() const;

  bool defined() const { return storage != nullptr; }
  Device device() const { return storage->device; }
  int64_t rank() const { return shape.rank(); }
  int64_t numel() const;
  int64_t bytes() const { return numel() * element_size(dtype); }
  // The first element; nullptr if the array is undefined or its storage has no bytes.
  template <class T = std::byte>
  T* data() const {
    if (!storage || storage->data == nullptr) return nullptr;
    note_storage(storage);
    return reinterpret_cast<T*>(storage->data + offset * element_size(dtype));
  }
  // Adds one to the storage's version. Every in-place change of the elements must call it.
  void count_write() const {
    note_storage(storage);
    ++storage->version;
  }

  // The order of the strides, largest first. The array need not be dense.
  Shape layout() const;
  bool is_dense(const Shape& in_layout) const;
  bool is_contiguous() const;
  // Whether a stride of 0 makes several elements share an address, as after `expand`.
  bool repeats_elements() const;
  AxisSplit split(int64_t axis, const Shape& in_layout) const;

  // Views, which share the storage.
  Array permute(const Shape& axes) const;
  Array expand(const Shape& new_shape) const;
  Array slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Array select(int64_t axis, int64_t index) const;
  // Empty where the strides cannot express the new shape.
  std::optional<Array> view(const Shape& new_shape) const;
  // The view if there is one, or else a row-major copy.
  Array reshaped(const Shape& new_shape) const;

  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  // in elements, like the strides, which are negative only for the source of a flip
  Shape shape;
  Shape strides;
  DType dtype = DType::Float32;
};

}  // namespace hem::detail

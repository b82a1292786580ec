// Selection with an index for each element, and by a mask. For an index out of range, a thread skips the access and
// leaves a Fault.

#include <algorithm>
#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

// Finds the element of the whole array that an index names. The indices are counted through their axes in `order`.
class Targets {
 public:
  Targets(const Array& whole, int64_t axis, const Array& indices, const Shape& order, Fault* fault, const char* op)
      : lines_(whole.slice(axis, 0, 1).expand(indices.shape), order),
        places_(indices, order),
        indices_(indices.data<int64_t>()),
        length_(whole.shape[axis]),
        stride_(whole.strides[axis]),
        fault_(fault),
        op_(op) {}

  // -1 if the index is out of range.
  HEM_DEVICE int64_t offset(int64_t number) const {
    const int64_t index = indices_[places_.offset(number)];
    if (index >= 0 && index < length_) return lines_.offset(number) + index * stride_;
    *fault_ = {.op = op_, .index = index, .count = length_};
    return -1;
  }

 private:
  OffsetCalculator lines_;
  OffsetCalculator places_;
  const int64_t* indices_;
  int64_t length_;
  int64_t stride_;
  Fault* fault_;
  const char* op_;
};

template <class Bits>
void gather_elements(const Gpu& gpu, Bits* out, int64_t count, const Bits* in, const Targets& targets) {
  launch(gpu, count, [=] HEM_DEVICE(int64_t number) {
    const int64_t offset = targets.offset(number);
    out[number] = offset < 0 ? Bits{0} : in[offset];
  });
}

// A thread goes through one line in order, so that the last of equal indices wins.
template <class T, bool Adds>
void scatter_lines(const Gpu& gpu, T* out, const T* in, AxisSplit axes, const Targets& targets) {
  launch(gpu, axes.outer * axes.inner, [=] HEM_DEVICE(int64_t outer) {
    const int64_t column = unravel(outer, axes.inner);
    for (int64_t place = 0; place < axes.length; ++place) {
      const int64_t number = (outer * axes.length + place) * axes.inner + column;
      const int64_t offset = targets.offset(number);
      if (offset >= 0) out[offset] = Adds ? T(wrapping(out[offset]) + wrapping(in[number])) : in[number];
    }
  });
}

void list_offsets(const Gpu& gpu, int64_t* offsets, int64_t count, const Targets& targets) {
  launch(gpu, count, [=] HEM_DEVICE(int64_t number) { offsets[number] = targets.offset(number); });
}

void note_unless(const Gpu& gpu, const bool* holds, Fault* fault, const char* message) {
  launch(gpu, 1, [=] HEM_DEVICE(int64_t) {
    if (!*holds) *fault = {.op = message};
  });
}

// `found` counts the true elements up to and including each.
void list_coordinates(const Gpu& gpu, int64_t* out, const Array& mask, const int64_t* found) {
  std::array<int64_t, max_rank> sizes{};
  std::ranges::copy(mask.shape, sizes.begin());
  const bool* flags = mask.data<bool>();
  const int64_t rank = mask.rank();
  launch(gpu, mask.numel(), [=] HEM_DEVICE(int64_t place) {
    if (!flags[place]) return;
    int64_t* row = out + (found[place] - 1) * rank;
    for (int64_t axis = rank - 1; axis >= 0; --axis) row[axis] = unravel(place, sizes[axis]);
  });
}

// All of an array's storage from its first element on, as one axis.
Array memory_from(Array array) {
  array.shape = {array.storage->bytes / element_size(array.dtype) - array.offset};
  array.strides = {1};
  return array;
}

}  // namespace

void CudaBackend::gather(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  const Targets targets(in, axis, indices, out.layout(), fault_, op);
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    gather_elements(gpu_, out.data<Bits>(), out.numel(), in.data<Bits>(), targets);
  });
}

void CudaBackend::scatter(const Array& out, const Array& in, int64_t axis, const Array& indices, bool adds,
                          const char* op) {
  const Shape order = in.layout();
  const Array values = dense(in, order);
  const AxisSplit axes = values.split(axis, order);
  const Targets targets(out, axis, indices, order, fault_, op);
  if (!adds) {
    return with_bits_type(out.dtype, [&]<class Bits>(Bits) {
      scatter_lines<Bits, false>(gpu_, out.data<Bits>(), values.data<Bits>(), axes, targets);
    });
  }
  // Few and long lines would leave the GPU idle. `index_add` shares out one long line, in a fixed order.
  if (out.dtype == DType::Int64 || axes.length <= greater<int64_t>(axes.outer * axes.inner, warp_size)) {
    return with_compute_type(
        out.dtype, [&]<class T>(T) { scatter_lines<T, true>(gpu_, out.data<T>(), values.data<T>(), axes, targets); });
  }
  const Array offsets = indices.empty_like({values.numel()});
  list_offsets(gpu_, offsets.data<int64_t>(), offsets.numel(), targets);
  index_add(memory_from(out), values.permute(order).reshaped(offsets.shape), 0, offsets);
}

void CudaBackend::refuse_unless(const Array& holds, const char* message) {
  note_unless(gpu_, holds.data<bool>(), fault_, message);
}

void CudaBackend::nonzero(const Array& out, const Array& mask) {
  const Array found = out.empty_like({mask.numel()});
  scan(found, {}, to_dtype(mask.reshaped(found.shape), DType::Int64), {.length = mask.numel()}, /*reverse=*/false);
  list_coordinates(gpu_, out.data<int64_t>(), mask, found.data<int64_t>());
}

}  // namespace hem::detail::cuda

// Selection with an index for each element, and by a mask. For an index out of range, a thread skips the access and
// leaves a Fault.

#include <algorithm>
#include <array>

#include "cuda/src/fault.hpp"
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
    note_bad_index(*fault_, op_, index, length_);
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

// Lands the values one by one. No two threads may serve one target, and each keeps to the order of the indices.
template <class T, bool Adds>
struct Landing {
  HEM_DEVICE void operator()(int64_t offset, int64_t number) const {
    if (offset >= 0) out[offset] = Adds ? T(wrapping(out[offset]) + wrapping(in[number])) : in[number];
  }

  T* out;
  const T* in;
};

template <class Land>
void scatter_lines(const Gpu& gpu, const Land& land, AxisSplit axes, const Targets& targets) {
  launch(gpu, axes.outer * axes.inner, [=] HEM_DEVICE(int64_t outer) {
    const int64_t column = unravel(outer, axes.inner);
    for (int64_t place = 0; place < axes.length; ++place) {
      const int64_t number = (outer * axes.length + place) * axes.inner + column;
      land(targets.offset(number), number);
    }
  });
}

// `order` sorts the offsets, and the thread of a target's first value lands all of its values.
template <class Land>
void scatter_sorted(const Gpu& gpu, const Land& land, const int64_t* offsets, const int64_t* order, int64_t count) {
  launch(gpu, count, [=] HEM_DEVICE(int64_t at) {
    const int64_t offset = offsets[order[at]];
    if (at > 0 && offsets[order[at - 1]] == offset) return;
    for (; at < count && offsets[order[at]] == offset; ++at) land(offset, order[at]);
  });
}

void list_offsets(const Gpu& gpu, int64_t* offsets, int64_t count, const Targets& targets) {
  launch(gpu, count, [=] HEM_DEVICE(int64_t number) { offsets[number] = targets.offset(number); });
}

void note_unless(const Gpu& gpu, const bool* holds, Fault* fault, const char* message) {
  launch(gpu, 1, [=] HEM_DEVICE(int64_t) {
    if (!*holds) note_bad_index(*fault, message, 0, 0);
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
  const auto scatter_with = [&](const auto& land) {
    // A thread for each line would leave the GPU idle if they are few and long.
    if (axes.length <= 8 * greater<int64_t>(axes.outer * axes.inner, warp_size))
      return scatter_lines(gpu_, land, axes, targets);
    const Array offsets = indices.empty_like({1, values.numel()});
    const Array sorted = offsets.empty_like();
    list_offsets(gpu_, offsets.data<int64_t>(), offsets.numel(), targets);
    argsort(sorted, offsets, /*descending=*/false);
    scatter_sorted(gpu_, land, offsets.data<int64_t>(), sorted.data<int64_t>(), offsets.numel());
  };
  if (adds)
    return with_compute_type(out.dtype,
                             [&]<class T>(T) { scatter_with(Landing<T, true>{out.data<T>(), values.data<T>()}); });
  with_bits_type(out.dtype, [&]<class T>(T) { scatter_with(Landing<T, false>{out.data<T>(), values.data<T>()}); });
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

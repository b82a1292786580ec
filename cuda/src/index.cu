// index_select and its adjoint, index_add, on arrays of any strides. In index_select, a thread copies one output
// element. For an index out of range it writes zero and leaves a Fault. In index_add, a thread takes one place on the
// other axes and loops over all the indices, skipping any that is out of range.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

// An array seen as slices along one axis. The places within a slice count through the other axes in `order`.
template <class T>
struct Slices {
  Slices(const Array& array, int64_t axis, const Shape& order)
      : data(array.data<T>()),
        places(array.slice(axis, 0, 1), order),
        count(array.shape[axis]),
        stride(array.strides[axis]) {}

  HEM_PORTABLE bool has(int64_t slice) const { return slice >= 0 && slice < count; }
  HEM_PORTABLE T* first(int64_t place) const { return data + places.offset(place); }

  T* data;
  OffsetCalculator places;
  int64_t count;
  int64_t stride;
};

template <class Bits>
void gather_slices(const Gpu& gpu, Fault* fault, const Array& out, const Array& in, int64_t axis,
                   const int64_t* indices, const char* op) {
  const Shape order = out.layout();
  const int64_t inner = out.split(axis, order).inner;
  const Slices<Bits> to(out, axis, order);
  const Slices<Bits> from(in, axis, order);
  launch(gpu, out.numel(), [=] HEM_PORTABLE(int64_t outer) {
    const int64_t column = unravel(outer, inner);
    const int64_t slice = unravel(outer, to.count);
    const int64_t place = outer * inner + column;
    const int64_t index = indices[slice];
    if (!from.has(index)) *fault = {.op = op, .index = index, .count = from.count};
    to.first(place)[slice * to.stride] = from.has(index) ? from.first(place)[index * from.stride] : 0;
  });
}

// Indices may repeat. Since one thread makes all the additions to an element, in order, no atomics are needed.
template <class T>
void scatter_add_slices(const Gpu& gpu, const Array& out, const Array& in, int64_t axis, const int64_t* indices) {
  const Shape order = out.layout();
  const Slices<T> to(out, axis, order);
  const Slices<T> from(in, axis, order);
  launch(gpu, in.numel() / from.count, [=] HEM_PORTABLE(int64_t place) {
    T* target = to.first(place);
    const T* source = from.first(place);
    for (int64_t slice = 0; slice < from.count; ++slice) {
      if (to.has(indices[slice])) target[indices[slice] * to.stride] += source[slice * from.stride];
    }
  });
}

}  // namespace

void CudaBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    gather_slices<Bits>(gpu_, fault_, out, in, axis, indices.data<int64_t>(), op);
  });
}

void CudaBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  with_real_type(out.dtype, [&]<class T>(T) { scatter_add_slices<T>(gpu_, out, in, axis, indices.data<int64_t>()); });
}

}  // namespace hem::detail::cuda

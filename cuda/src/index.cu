// index_select and its adjoint, index_add, along the middle axis of (outer, length, inner) arrays. In index_select, a
// thread copies one output element. For an index out of range it writes zero and leaves a Fault. In index_add, a
// thread takes one (outer, inner) position and loops over all the indices, skipping any that is out of range.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

template <class Bits>
void gather_rows(const Gpu& gpu, Fault* fault, const Array& out, const Array& in, int64_t axis, const Array& indices,
                 const char* op) {
  const AxisSplit from = in.split(axis, row_major(in.rank()));
  const int64_t count = indices.numel();
  const int64_t* rows = indices.data<int64_t>();
  Bits* target = out.data<Bits>();
  const Bits* source = in.data<Bits>();
  launch(gpu, out.numel(), [=] HEM_PORTABLE(int64_t index) {
    int64_t outer = index;
    const int64_t column = unravel(outer, from.inner);
    const int64_t row = rows[unravel(outer, count)];
    const bool valid = row >= 0 && row < from.length;
    if (!valid) *fault = {.op = op, .index = row, .count = from.length};
    target[index] = valid ? source[(outer * from.length + row) * from.inner + column] : 0;
  });
}

// Indices may repeat. Since one thread makes all the additions to an element, in order, no atomics are needed.
template <class T>
void scatter_add_rows(const Gpu& gpu, const Array& out, const Array& in, int64_t axis, const Array& indices) {
  const AxisSplit to = out.split(axis, row_major(out.rank()));
  const int64_t count = indices.numel();
  const int64_t* rows = indices.data<int64_t>();
  T* target = out.data<T>();
  const T* source = in.data<T>();
  launch(gpu, to.outer * to.inner, [=] HEM_PORTABLE(int64_t outer) {
    const int64_t column = unravel(outer, to.inner);
    for (int64_t n = 0; n < count; ++n) {
      if (rows[n] < 0 || rows[n] >= to.length) continue;
      target[(outer * to.length + rows[n]) * to.inner + column] += source[(outer * count + n) * to.inner + column];
    }
  });
}

}  // namespace

void CudaBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) { gather_rows<Bits>(gpu_, fault_, out, in, axis, indices, op); });
}

void CudaBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  with_real_type(out.dtype, [&]<class T>(T) { scatter_add_rows<T>(gpu_, out, in, axis, indices); });
}

}  // namespace hem::detail::cuda

// The kernels that take labels or indices, and so may meet a bad one.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

template <class Bits>
void select_bits(const Gpu& gpu, Fault* fault, const Array& out, const Array& in, int64_t axis, const Array& indices,
                 const char* op) {
  const AxisSplit from = in.split(axis, row_major(in.rank()));
  const int64_t count = indices.numel();
  const int64_t* picks = indices.data<int64_t>();
  Bits* target = out.data<Bits>();
  const Bits* source = in.data<Bits>();
  launch(gpu, out.numel(), [=] HEM_PORTABLE(int64_t index) {
    int64_t outer = index;
    const int64_t column = unravel(outer, from.inner);
    const int64_t pick = picks[unravel(outer, count)];
    const bool valid = pick >= 0 && pick < from.length;
    if (!valid) *fault = {op, pick, from.length};
    target[index] = valid ? source[(outer * from.length + pick) * from.inner + column] : 0;
  });
}

// Indices may repeat, so one thread does all of a column's additions, in order.
template <class T>
void add_rows(const Gpu& gpu, const Array& out, const Array& in, int64_t axis, const Array& indices) {
  const AxisSplit to = out.split(axis, row_major(out.rank()));
  const int64_t count = indices.numel();
  const int64_t* picks = indices.data<int64_t>();
  T* target = out.data<T>();
  const T* source = in.data<T>();
  launch(gpu, to.outer * to.inner, [=] HEM_PORTABLE(int64_t outer) {
    const int64_t column = unravel(outer, to.inner);
    for (int64_t row = 0; row < count; ++row) {
      if (picks[row] < 0 || picks[row] >= to.length) continue;
      target[(outer * to.length + picks[row]) * to.inner + column] += source[(outer * count + row) * to.inner + column];
    }
  });
}

}  // namespace

void CudaBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) { select_bits<Bits>(gpu_, fault_, out, in, axis, indices, op); });
}

void CudaBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  with_real_type(out.dtype, [&]<class T>(T) { add_rows<T>(gpu_, out, in, axis, indices); });
}

}  // namespace hem::detail::cuda

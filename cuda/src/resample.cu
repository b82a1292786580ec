// Average pooling and resizing, with one launch for each axis: from (outer, length, inner) to (outer, new length,
// inner). A thread computes one output element as a weighted sum along that axis, in double. The adjoint is the same
// kernel with the terms of the transposed map, so it needs no atomics.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void resample_axis(const Gpu& gpu, T* out, const T* in, AxisSplit from, int64_t new_length, const Resampling& map,
                   bool adjoint) {
  launch(gpu, from.outer * new_length * from.inner, [=] HEM_PORTABLE(int64_t index) {
    int64_t outer = index;
    const int64_t column = unravel(outer, from.inner);
    const int64_t target = unravel(outer, new_length);
    double sum = -0.0;  // adding to +0.0 would lose the sign of a copied -0.0
    map.for_each_term(target, adjoint, [&](int64_t source, double weight) {
      sum += weight * in[(outer * from.length + source) * from.inner + column];
    });
    out[index] = static_cast<T>(sum);
  });
}

}  // namespace

void CudaBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                           bool adjoint) {
  const Shape order = resampling_order(maps, adjoint);
  Array from = in;
  for (int64_t step = 0; step < order.rank(); ++step) {
    const int64_t axis = in.rank() - order.rank() + order[step];
    Shape shape = from.shape;
    shape[axis] = out.shape[axis];
    const Array to = step + 1 == order.rank() ? out : out.empty_like(shape, layout);
    with_real_type(out.dtype, [&]<class T>(T) {
      resample_axis(gpu_, to.data<T>(), from.data<T>(), from.split(axis, layout), shape[axis], maps[order[step]],
                    adjoint);
    });
    from = to;
  }
}

}  // namespace hem::detail::cuda

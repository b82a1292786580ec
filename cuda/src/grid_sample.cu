// Sampling at a grid's points. Any number of points may read one pixel, so the input's gradient is first listed tap by
// tap, and `index_add` then sums the list in a fixed order.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/grid_sampling.hpp"

namespace hem::detail::cuda {
namespace {

// The number of a tap's pixel in the whole batch, or -1 in Constant padding.
template <class T>
HEM_PORTABLE int64_t pixel_of(const GridSampling& sampling, int64_t point, const Footprint<T>& footprint, int tap) {
  const int64_t pixel = footprint.pixel(tap);
  return pixel < 0 ? -1 : point / sampling.points * sampling.pixels + pixel;
}

template <class T>
void sample(const Gpu& gpu, T* out, const T* in, const T* grid, const GridSampling& sampling) {
  launch(gpu, sampling.batch * sampling.points * sampling.channels, [=] HEM_PORTABLE(int64_t index) {
    int64_t point = index;
    const int64_t channel = unravel(point, sampling.channels);
    const Footprint<T> footprint(sampling, grid + point * sampling.dims);
    T sum = 0;
    for (int tap = 0; tap < footprint.count(); ++tap) {
      const int64_t pixel = pixel_of(sampling, point, footprint, tap);
      sum += footprint.weight(tap) * (pixel < 0 ? 0 : in[pixel * sampling.channels + channel]);
    }
    out[index] = sum;
  });
}

// `terms` is (points, taps, channels), and `pixels` says where each row of channels belongs.
template <class T>
void list_terms(const Gpu& gpu, T* terms, int64_t* pixels, const T* grad, const T* grid, const GridSampling& sampling) {
  launch(gpu, sampling.batch * sampling.points * sampling.channels, [=] HEM_PORTABLE(int64_t index) {
    int64_t point = index;
    const int64_t channel = unravel(point, sampling.channels);
    const Footprint<T> footprint(sampling, grid + point * sampling.dims);
    for (int tap = 0; tap < footprint.count(); ++tap) {
      const int64_t row = point * footprint.count() + tap;
      terms[row * sampling.channels + channel] = footprint.weight(tap) * grad[index];
      if (channel == 0) pixels[row] = pixel_of(sampling, point, footprint, tap);
    }
  });
}

template <class T>
void sum_slopes(const Gpu& gpu, T* out, const T* grad, const T* in, const T* grid, const GridSampling& sampling) {
  launch(gpu, sampling.batch * sampling.points * sampling.dims, [=] HEM_PORTABLE(int64_t index) {
    int64_t point = index;
    const auto axis = static_cast<int>(unravel(point, sampling.dims));
    const Footprint<T> footprint(sampling, grid + point * sampling.dims);
    T sum = 0;
    for (int tap = 0; tap < footprint.count(); ++tap) {
      const int64_t pixel = pixel_of(sampling, point, footprint, tap);
      T product = 0;
      for (int64_t channel = 0; pixel >= 0 && channel < sampling.channels; ++channel)
        product += grad[point * sampling.channels + channel] * in[pixel * sampling.channels + channel];
      sum += footprint.weight(tap, axis) * product;
    }
    out[index] = sum;
  });
}

}  // namespace

void CudaBackend::grid_sample(const Array& out, const Array& in, const Array& grid, const GridSampling& sampling) {
  with_real_type(out.dtype, [&]<class T>(T) { sample(gpu_, out.data<T>(), in.data<T>(), grid.data<T>(), sampling); });
}

void CudaBackend::grid_sample_input_grad(const Array& out, const Array& grad, const Array& grid,
                                         const GridSampling& sampling) {
  const Array pixels =
      Array::empty({sampling.batch * sampling.points * sampling.footprint()}, DType::Int64, gpu_.device());
  const Array terms = out.empty_like({pixels.numel(), sampling.channels});
  with_real_type(out.dtype, [&]<class T>(T) {
    list_terms(gpu_, terms.data<T>(), pixels.data<int64_t>(), grad.data<T>(), grid.data<T>(), sampling);
  });
  fill(out, 0);
  index_add(out.permute(channels_last(out.rank())).reshaped({sampling.batch * sampling.pixels, sampling.channels}),
            terms, 0, pixels);
}

void CudaBackend::grid_sample_grid_grad(const Array& out, const Array& grad, const Array& in, const Array& grid,
                                        const GridSampling& sampling) {
  with_real_type(out.dtype, [&]<class T>(T) {
    sum_slopes(gpu_, out.data<T>(), grad.data<T>(), in.data<T>(), grid.data<T>(), sampling);
  });
}

}  // namespace hem::detail::cuda

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/pixel.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
void choose_maxima(const Gpu& gpu, T* out, T* choice, const T* in, int64_t count, const Window& window) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t place = index;
    const int64_t channel = split_off(place, window.channels);
    const Pixel pixel = Pixel::of_output(window, place);
    T best = -INFINITY;
    int64_t chosen = -1;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t source = pixel.source(tap);
      if (source < 0) continue;
      const T value = in[source * window.channels + channel];
      if (chosen >= 0 && !(value > best) && !std::isnan(value)) continue;
      best = value;
      chosen = tap;
    }
    out[index] = best;
    choice[index] = static_cast<T>(chosen);
  });
}

template <class T>
void route_choices(const Gpu& gpu, T* out, const T* in, const T* choice, int64_t count, const Window& window,
                   bool adjoint) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    int64_t place = index;
    const int64_t channel = split_off(place, window.channels);
    T sum = 0;
    if (adjoint) {
      Pixel::of_input(window, place).for_each_reader([&](int64_t reader, int64_t tap) {
        if (choice[reader * window.channels + channel] == static_cast<T>(tap))
          sum += in[reader * window.channels + channel];
      });
    } else if (choice[index] >= 0) {
      sum = in[Pixel::of_output(window, place).source(static_cast<int64_t>(choice[index])) * window.channels + channel];
    }
    out[index] = sum;
  });
}

template <class T>
void resample_axis(const Gpu& gpu, T* out, const T* in, AxisSplit from, int64_t targets, const Resampling& map,
                   bool adjoint) {
  launch(gpu, from.outer * targets * from.inner, [=] HEM_PORTABLE(int64_t index) {
    int64_t outer = index;
    const int64_t column = split_off(outer, from.inner);
    const int64_t target = split_off(outer, targets);
    double sum = 0;
    map.for_each_term(target, adjoint, [&](int64_t source, double weight) {
      sum += weight * in[(outer * from.length + source) * from.inner + column];
    });
    out[index] = static_cast<T>(sum);
  });
}

}  // namespace

void CudaBackend::max_pool(const Array& out, const Array& choice, const Array& in, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    choose_maxima(gpu_, out.data<T>(), choice.data<T>(), in.data<T>(), out.numel(), window);
  });
}

void CudaBackend::route(const Array& out, const Array& in, const Array& choice, const Window& window, bool adjoint) {
  with_real_type(out.dtype, [&]<class T>(T) {
    route_choices(gpu_, out.data<T>(), in.data<T>(), choice.data<T>(), out.numel(), window, adjoint);
  });
}

void CudaBackend::resample(const Array& out, const Array& in, const Shape& layout, int64_t axis, const Resampling& map,
                           bool adjoint) {
  with_real_type(out.dtype, [&]<class T>(T) {
    resample_axis(gpu_, out.data<T>(), in.data<T>(), in.split(axis, layout), out.shape[axis], map, adjoint);
  });
}

}  // namespace hem::detail::cuda

// Sampling at a grid's points. A point's footprint is found once, and serves all of its channels. The taps that fall
// into Constant padding get a pixel of scratch memory, so the loops over the channels have no branches.

#include <algorithm>

#include "cpu/src/table.hpp"
#include "framework/src/kernels/grid_sampling.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

template <class T, bool Bilinear, class Pixel, class Visit>
[[gnu::flatten]] void visit_points(const GridSampling sampling, const T* grid, Pixel* images, int64_t first,
                                   int64_t last, const Visit visit) {
  Table<T> padding(sampling.channels, 0);
  for (int64_t point = first; point < last;) {
    const int64_t sample = point / sampling.points;
    Pixel* image = images + sample * sampling.pixels * sampling.channels;
    for (const int64_t end = std::min((sample + 1) * sampling.points, last); point < end; ++point) {
      const Footprint<T, Bilinear> footprint(sampling, grid + point * sampling.dims);
      Pixel* pixels[Footprint<T, Bilinear>::most];
      for (int tap = 0; tap < footprint.count(); ++tap) {
        const int64_t pixel = footprint.pixel(tap);
        pixels[tap] = pixel < 0 ? padding.data() : image + pixel * sampling.channels;
      }
      visit(point, footprint, pixels);
    }
  }
}

// Calls `visit(point, footprint, pixels)`, with a pointer into `images` for each tap. One thread takes a whole `group`
// of points, in order.
template <class T, class Pixel, class Visit>
void for_each_point(const GridSampling& sampling, const T* grid, Pixel* images, int64_t group, const Visit& visit) {
  const bool is_bilinear =
      sampling.dims == 2 && sampling.taps == 2 && sampling.derivatives[0] + sampling.derivatives[1] == 0;
  const int64_t cost = group * sampling.footprint() * (sampling.channels + 8);
  parallel_for(sampling.batch * sampling.points / group, cost, [&](int64_t first, int64_t last) {
    if constexpr (std::is_same_v<T, float>) {
      if (is_bilinear) return visit_points<T, true>(sampling, grid, images, first * group, last * group, visit);
    }
    visit_points<T, false>(sampling, grid, images, first * group, last * group, visit);
  });
}

}  // namespace

void CpuBackend::grid_sample(const Array& out, const Array& in, const Array& grid, const GridSampling& sampling) {
  with_real_type(out.dtype, [&]<class T>(T) {
    const auto sample = [results = out.data<T>(), channels = sampling.channels]<class Taps>(
                            int64_t point, const Taps& footprint, const T* const* pixels) {
      T weights[Taps::most];
      for (int tap = 0; tap < footprint.count(); ++tap) weights[tap] = footprint.weight(tap);
      T* __restrict result = results + point * channels;
      for (int64_t channel = 0; channel < channels; ++channel) {
        T sum = 0;
        for (int tap = 0; tap < footprint.count(); ++tap) sum += weights[tap] * pixels[tap][channel];
        result[channel] = sum;
      }
    };
    for_each_point(sampling, grid.data<T>(), in.data<const T>(), 1, sample);
  });
}

void CpuBackend::grid_sample_input_grad(const Array& out, const Array& grad, const Array& grid,
                                        const GridSampling& sampling) {
  fill(out, 0);
  with_real_type(out.dtype, [&]<class T>(T) {
    const auto spread = [grads = grad.data<T>(), channels = sampling.channels](int64_t point, const auto& footprint,
                                                                               T* const* pixels) {
      const T* __restrict upstream = grads + point * channels;
      for (int tap = 0; tap < footprint.count(); ++tap) {
        const T weight = footprint.weight(tap);
        T* __restrict sums = pixels[tap];
        for (int64_t channel = 0; channel < channels; ++channel) sums[channel] += weight * upstream[channel];
      }
    };
    for_each_point(sampling, grid.data<T>(), out.data<T>(), sampling.points, spread);
  });
}

void CpuBackend::grid_sample_grid_grad(const Array& out, const Array& grad, const Array& in, const Array& grid,
                                       const GridSampling& sampling) {
  with_real_type(out.dtype, [&]<class T>(T) {
    const auto slopes = [results = out.data<T>(), grads = grad.data<T>(), channels = sampling.channels]<class Taps>(
                            int64_t point, const Taps& footprint, const T* const* pixels) {
      T products[Taps::most] = {};
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int tap = 0; tap < footprint.count(); ++tap)
          products[tap] += grads[point * channels + channel] * pixels[tap][channel];
      }
      for (int axis = 0; axis < footprint.dims(); ++axis) {
        T sum = 0;
        for (int tap = 0; tap < footprint.count(); ++tap) sum += footprint.weight(tap, axis) * products[tap];
        results[point * footprint.dims() + axis] = sum;
      }
    };
    for_each_point(sampling, grid.data<T>(), in.data<const T>(), 1, slopes);
  });
}

}  // namespace hem::detail::cpu

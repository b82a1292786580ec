// Sampling at a grid's points. A point's footprint is found once, and serves all of its channels. The taps that fall
// into Constant padding get a pixel of scratch memory, so the loops over the channels have no branches.

#include <algorithm>
#include <cmath>

#include "cpu/src/table.hpp"
#include "framework/src/kernels/grid_sampling.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// A Footprint for plain bilinear sampling, which takes a fraction of the time.
struct Square {
  static constexpr int most = 4;

  static int dims() { return 2; }
  static int count() { return most; }
  int64_t pixel(int tap) const {
    return (columns[tap & 1] | rows[tap / 2]) < 0 ? -1 : rows[tap / 2] * width + columns[tap & 1];
  }
  float weight(int tap, int by = -1) const { return along(0, tap & 1, by) * along(1, tap / 2, by); }
  float along(int axis, int side, int by) const {
    if (axis == by) return side == 0 ? -scales[axis].slope : scales[axis].slope;
    return side == 0 ? 1 - fractions[axis] : fractions[axis];
  }

  // False for the rare places that need a Footprint: far away, NaN, or exactly on an outer pixel.
  bool locate(int axis, float coordinate, const AxisMap& map, int64_t* sources) {
    const float place = scales[axis].place(coordinate);
    const auto last = static_cast<float>(map.size - 1);
    const bool is_inside = place > 0 && place < last;
    if (!is_inside && !(std::abs(place) < 0x1p30F && place != 0 && place != last)) return false;
    auto below = static_cast<int64_t>(place);
    if (!is_inside) below -= place < static_cast<float>(below);
    fractions[axis] = place - static_cast<float>(below);
    sources[0] = is_inside ? below : map.source(below);
    sources[1] = is_inside ? below + 1 : map.source(below + 1);
    return true;
  }

  PixelScale<float> scales[2];
  int64_t width;
  float fractions[2] = {};
  int64_t columns[2] = {};
  int64_t rows[2] = {};
};

// Some points of one sample. `visit(point, footprint, pixels, channels)` gets a pointer into the image for each tap.
template <class T, class Pixel, class Visit>
struct PointRun {
  template <class Taps>
  void visit_taps(int64_t point, const Taps& footprint, int64_t channels) const {
    Pixel* pixels[Taps::most];
    for (int tap = 0; tap < footprint.count(); ++tap)
      pixels[tap] = footprint.pixel(tap) < 0 ? padding : image + footprint.pixel(tap) * channels;
    visit(point, footprint, pixels, channels);
  }

  [[gnu::noinline]] void any_point(int64_t point) const {
    visit_taps(point, Footprint<T>(sampling, grid + point * sampling.dims), sampling.channels);
  }

  // A loop over so few channels costs more than its body, unless the compiler knows their number. 0 stands for any.
  template <int64_t Channels>
  [[gnu::flatten]] void bilinear_points(int64_t first, int64_t last) const {
    const AxisMap across = sampling.maps[0], down = sampling.maps[1];
    Square square{.scales = {{sampling, 0}, {sampling, 1}}, .width = across.size};
    for (int64_t point = first; point < last; ++point) {
      if (square.locate(0, grid[2 * point], across, square.columns) &&
          square.locate(1, grid[2 * point + 1], down, square.rows)) {
        visit_taps(point, square, Channels > 0 ? Channels : sampling.channels);
      } else {
        any_point(point);
      }
    }
  }

  void points(int64_t first, int64_t last) const {
    if constexpr (std::is_same_v<T, float>) {
      if (sampling.dims == 2 && sampling.taps == 2 && sampling.derivatives[0] + sampling.derivatives[1] == 0) {
        if (sampling.channels == 1) return bilinear_points<1>(first, last);
        return sampling.channels == 3 ? bilinear_points<3>(first, last) : bilinear_points<0>(first, last);
      }
    }
    for (int64_t point = first; point < last; ++point) any_point(point);
  }

  const GridSampling& sampling;
  const T* grid;
  Pixel* image;
  Pixel* padding;
  Visit visit;
};

// One thread takes a whole `group` of points, in order.
template <class T, class Pixel, class Visit>
void for_each_point(const GridSampling& sampling, const T* grid, Pixel* images, int64_t group, const Visit& visit) {
  const int64_t cost = group * sampling.footprint() * (sampling.channels + 4);
  parallel_for(sampling.batch * sampling.points / group, cost, [&](int64_t first, int64_t last) {
    Table<T> padding(sampling.channels, 0);
    for (int64_t sample = first * group / sampling.points; sample * sampling.points < last * group; ++sample) {
      const PointRun<T, Pixel, Visit> run{sampling, grid, images + sample * sampling.pixels * sampling.channels,
                                          padding.data(), visit};
      run.points(std::max(sample * sampling.points, first * group),
                 std::min((sample + 1) * sampling.points, last * group));
    }
  });
}

}  // namespace

void CpuBackend::grid_sample(const Array& out, const Array& in, const Array& grid, const GridSampling& sampling) {
  with_real_type(out.dtype, [&]<class T>(T) {
    const auto sample = [results = out.data<T>()]<class Taps>(int64_t point, const Taps& footprint,
                                                              const T* const* pixels, int64_t channels) {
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
    const auto spread = [grads = grad.data<T>()](int64_t point, const auto& footprint, T* const* pixels,
                                                 int64_t channels) {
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
    const auto slopes = [results = out.data<T>(), grads = grad.data<T>()]<class Taps>(
                            int64_t point, const Taps& footprint, const T* const* pixels, int64_t channels) {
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

#pragma once

// Sampling an image at any point is interpolation between the pixels of the image padded without end. So each tap goes
// through an AxisMap, and the padding modes need no code here.

#include "framework/src/kernels/axis_map.hpp"
#include "framework/src/kernels/resample.hpp"

namespace hem::detail {

// The axes are in the order of a point's coordinates, so the image's last comes first.
struct GridSampling {
  int64_t batch;
  int64_t channels;
  int64_t pixels = 1;  // in one image
  int64_t points = 1;  // in one grid
  int dims;
  int taps;  // along an axis: 1 for the nearest pixel, 2 for linear and 4 for cubic interpolation
  bool align_corners;
  AxisMap maps[3] = {};
  int derivatives[3] = {};  // how often the interpolation is differentiated by each coordinate

  HEM_PORTABLE int footprint() const { return dims == 2 ? taps * taps : taps * taps * taps; }
};

// From a coordinate to a place on its axis, at which the pixels' centres are whole numbers.
template <class T>
struct PixelScale {
  HEM_PORTABLE PixelScale(const GridSampling& sampling, int axis)
      : slope(static_cast<T>(sampling.maps[axis].size - (sampling.align_corners ? 1 : 0)) / 2),
        start(sampling.align_corners ? 0 : T(-0.5)) {}

  HEM_PORTABLE T place(T coordinate) const { return (coordinate + 1) * slope + start; }

  T slope;
  T start;
};

// The pixels that one point reads, with their weights and the derivatives of those by each coordinate.
template <class T>
class Footprint {
 public:
  static constexpr int most = 16;

  HEM_PORTABLE Footprint(const GridSampling& sampling, const T* point) : taps_(sampling.taps), dims_(sampling.dims) {
    int64_t stride = 1;
    for (int axis = 0; axis < dims(); stride *= sampling.maps[axis++].size) locate(sampling, axis, point[axis], stride);
  }

  HEM_PORTABLE int dims() const { return dims_; }
  HEM_PORTABLE int count() const { return 1 << (dims() * tap_bits()); }
  // Negative for the zeros of Constant padding.
  HEM_PORTABLE int64_t pixel(int tap) const {
    int64_t sum = 0;
    for (int axis = 0; axis < dims(); ++axis) sum += offsets_[axis][along(axis, tap)];
    return sum;
  }
  // With an axis in `by`, its derivative by that coordinate.
  HEM_PORTABLE T weight(int tap, int by = -1) const {
    T product = 1;
    for (int axis = 0; axis < dims(); ++axis) product *= weights_[axis == by][axis][along(axis, tap)];
    return product;
  }

 private:
  static constexpr int64_t outside = INT64_MIN / 4;  // stays negative in a sum of offsets

  HEM_PORTABLE int tap_bits() const { return taps_ / 2; }
  HEM_PORTABLE int along(int axis, int tap) const { return tap >> (axis * tap_bits()) & (taps_ - 1); }

  HEM_PORTABLE void locate(const GridSampling& sampling, int axis, T coordinate, int64_t stride) {
    constexpr T far = 0x1p60;
    const AxisMap& map = sampling.maps[axis];
    const PixelScale<T> scale(sampling, axis);
    const T place = lesser(greater(scale.place(coordinate), -far), far);
    int64_t below = place >= -far ? static_cast<int64_t>(place) : 0;  // a NaN goes on in the weights
    below -= place < static_cast<T>(below);
    const T t = place - static_cast<T>(below);

    // Halfway between two pixels, the even one is the nearest.
    const int64_t first =
        taps_ > 1 ? below - taps_ / 2 + 1 : below + (t == T(0.5) ? map.source(below) % 2 != 0 : t > T(0.5));
    for (int tap = 0; tap < taps_; ++tap) {
      const int64_t source = map.source(first + tap);
      offsets_[axis][tap] = source < 0 ? outside : source * stride;
    }

    // As in PyTorch, a line has no slope exactly on a pixel where it is cut off or mirrored.
    const bool is_cut = map.mode != PadMode::Constant && map.mode != PadMode::Circular;
    const bool is_flat = taps_ == 2 && t == 0 && is_cut && (below == 0 || below == map.size - 1);
    const T step = is_flat ? 0 : scale.slope;
    T powers[4] = {1, t, t * t, t * t * t};
    const auto differentiate = [&] {
      for (int power = 3; power > 0; --power) powers[power] = static_cast<T>(power) * step * powers[power - 1];
      powers[0] = 0;
    };
    for (int order = 0; order < sampling.derivatives[axis]; ++order) differentiate();
    for (auto& weights : weights_) {
      for (int tap = 0; tap < taps_; ++tap) {
        const T share = taps_ == 1 ? 0 * t : powers[1];
        weights[axis][tap] = taps_ == 4 ? cubic_weight(tap, powers) : tap == 0 ? powers[0] - share : share;
      }
      differentiate();
    }
  }

  int taps_;
  int dims_;
  int64_t offsets_[3][4] = {};
  T weights_[2][3][4] = {};  // the weights, and then their derivatives
};

}  // namespace hem::detail

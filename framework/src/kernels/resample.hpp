#pragma once

#include <hem/shape.hpp>
#include <span>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// A float holds every whole number up to this one.
inline constexpr int64_t most_exact_float = 1 << 24;

// The run of inputs that one output is a weighted sum of. All but the first have the same weight, unless the band
// is cubic.
struct Band {
  int64_t first;
  int64_t count;
  double first_weight;
  double other_weight;
  bool is_cubic = false;
  double third_weight = 0;
  double fourth_weight = 0;

  HEM_PORTABLE double weight(int64_t input) const {
    if (is_cubic && input > first + 1) return input == first + 2 ? third_weight : fourth_weight;
    return input == first ? first_weight : other_weight;
  }
};

// The weight of one of the four inputs around a place that is t past the second: Keys's cubic, with PyTorch's
// parameter. `powers` holds 1, t, t^2 and t^3, or their derivatives for that of the weight.
template <class T>
HEM_PORTABLE T cubic_weight(int tap, const T (&powers)[4]) {
  constexpr T a = -0.75;
  if (tap == 0) return a * (powers[3] - 2 * powers[2] + powers[1]);
  if (tap == 1) return (a + 2) * powers[3] - (a + 3) * powers[2] + powers[0];
  if (tap == 2) return (2 * a + 3) * powers[2] - (a + 2) * powers[3] - a * powers[1];
  return a * (powers[2] - powers[3]);
}

// Average pooling or resizing along one axis, as a banded matrix of (out, size): each output has a Band of inputs. A
// later output's band never starts or ends earlier, so the backward pass can find the outputs of one input by
// bisection.
struct Resampling {
  enum class Kind : std::uint8_t { Average, Adaptive, Nearest, Linear, Cubic };

  Kind kind = Kind::Adaptive;
  int64_t size = 1;  // of the input
  int64_t out = 1;
  int64_t kernel = 1;  // these four are for Average
  int64_t stride = 1;
  int64_t padding = 0;
  bool count_padding = true;
  double scale = 1;  // these two are for resizing: input steps in an output step
  bool align_corners = false;

  HEM_PORTABLE Band band(int64_t output) const {
    switch (kind) {
      case Kind::Average: {
        const int64_t begin = output * stride - padding;
        return mean_band(begin, lesser(begin + kernel, size + padding));
      }
      case Kind::Adaptive: {
        int64_t begin = output * size;
        int64_t last = (output + 1) * size - 1;
        unravel(begin, out);
        unravel(last, out);
        return mean_band(begin, last + 1);
      }
      case Kind::Nearest:
        return nearest_band(output);
      case Kind::Linear:
        return linear_band(output);
      case Kind::Cubic:
        return cubic_band(output);
    }
    unhandled("Resampling::Kind", kind);
  }

  bool is_identity() const { return size == out && kernel == 1 && stride == 1 && scale == 1; }

  // The outputs that read `input` run from the first of these up to the second.
  HEM_PORTABLE int64_t first_reader(int64_t input) const { return first_past(input, /*wholly=*/false); }
  HEM_PORTABLE int64_t first_beyond(int64_t input) const { return first_past(input, /*wholly=*/true); }

  // Calls `visit(input, weight)` for each input of the output at `position`. With `adjoint`, it calls
  // `visit(output, weight)` for each output that reads the input at `position`.
  template <class Visit>
  HEM_PORTABLE void for_each_term(int64_t position, bool adjoint, const Visit& visit) const {
    if (!adjoint) {
      const Band terms = band(position);
      for (int64_t input = terms.first; input < terms.first + terms.count; ++input) visit(input, terms.weight(input));
      return;
    }
    for (int64_t output = first_reader(position); output < out; ++output) {
      const Band reader = band(output);
      if (reader.first > position) break;
      visit(output, reader.weight(position));
    }
  }

 private:
  // The first output whose band ends after `input`, or with `wholly` starts after it. It is `out` if there is none.
  HEM_PORTABLE int64_t first_past(int64_t input, bool wholly) const {
    int64_t output = 0;
    for (int64_t end = out; output < end;) {
      const int64_t middle = output + (end - output) / 2;
      const Band probe = band(middle);
      if (probe.first + (wholly ? 0 : probe.count) > input) {
        end = middle;
      } else {
        output = middle + 1;
      }
    }
    return output;
  }

  HEM_PORTABLE static Band copy_band(int64_t input) {
    return {.first = input, .count = 1, .first_weight = 1, .other_weight = 0};
  }

  // The mean of the inputs from `begin` to `end`, which may reach into the padding.
  HEM_PORTABLE Band mean_band(int64_t begin, int64_t end) const {
    const int64_t first = greater<int64_t>(begin, 0);
    const int64_t count = lesser(end, size) - first;
    const double weight = 1 / static_cast<double>(count_padding ? end - begin : count);
    return {.first = first, .count = count, .first_weight = weight, .other_weight = weight};
  }

  // PyTorch rounds the place to single precision, whatever the dtype.
  HEM_PORTABLE Band nearest_band(int64_t output) const {
    const double exact = static_cast<double>(output) * scale;
    const double place = greater(size, out) <= most_exact_float ? static_cast<float>(exact) : exact;
    return copy_band(lesser(static_cast<int64_t>(place), size - 1));
  }

  HEM_PORTABLE Band linear_band(int64_t output) const {
    if (size == out) return copy_band(output);
    const double centre = align_corners ? 0 : 0.5;
    const double place = greater((static_cast<double>(output) + centre) * scale - centre, 0.0);
    const auto first = static_cast<int64_t>(place);
    if (first >= size - 1) return copy_band(size - 1);
    const double fraction = place - static_cast<double>(first);
    return {.first = first, .count = 2, .first_weight = 1 - fraction, .other_weight = fraction};
  }

  // A tap beyond an end reads the input at that end, so their weights add up.
  HEM_PORTABLE Band cubic_band(int64_t output) const {
    const double centre = align_corners ? 0 : 0.5;
    const double place = (static_cast<double>(output) + centre) * scale - centre;
    const int64_t below = place < 0 ? -1 : static_cast<int64_t>(place);
    const double t = place - static_cast<double>(below);
    const double powers[4] = {1, t, t * t, t * t * t};
    const auto input = [&](int tap) { return lesser(greater<int64_t>(below - 1 + tap, 0), size - 1); };
    double weights[4] = {};
    for (int tap = 0; tap < 4; ++tap) weights[input(tap) - input(0)] += cubic_weight(tap, powers);
    return {input(0), input(3) - input(0) + 1, weights[0], weights[1], true, weights[2], weights[3]};
  }
};

// The order in which to apply the maps of neighbouring axes. Those that shrink go first and those that grow go last, so
// the results in between are small. The innermost axis has the shortest runs of memory and is the slowest, so it goes
// when the array is smallest.
inline Shape resampling_order(std::span<const Resampling> maps, bool adjoint) {
  Shape order;
  for (int64_t axis = std::ssize(maps) - 1; axis >= 0; --axis) {
    const bool grows = adjoint ? maps[axis].size > maps[axis].out : maps[axis].out > maps[axis].size;
    order.insert(grows ? order.rank() : 0, axis);
  }
  return order;
}

}  // namespace hem::detail

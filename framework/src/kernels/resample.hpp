#pragma once

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// The run of inputs that one output is a weighted sum of. All but the first have the same weight.
struct Band {
  int64_t first;
  int64_t count;
  double first_weight;
  double other_weight;

  HEM_PORTABLE double weight(int64_t input) const { return input == first ? first_weight : other_weight; }
};

// Average pooling or resizing along one axis, as a banded matrix of (out, size): each output has a Band of inputs. A
// later output's band never starts or ends earlier, so the backward pass can find the outputs of one input by
// bisection.
struct Resampling {
  enum class Kind : std::uint8_t { Average, Adaptive, Nearest, Linear };

  Kind kind = Kind::Adaptive;
  int64_t size = 1;  // of the input
  int64_t out = 1;
  int64_t kernel = 1;  // these four are for Average
  int64_t stride = 1;
  int64_t padding = 0;
  bool count_padding = true;
  double scale = 1;  // these two are for Nearest and Linear: input steps in an output step
  bool align_corners = false;

  HEM_PORTABLE Band band(int64_t output) const {
    switch (kind) {
      case Kind::Average: {
        const int64_t begin = output * stride - padding;
        return mean_band(begin, lesser(begin + kernel, size + padding));
      }
      case Kind::Adaptive:
        return mean_band(output * size / out, ceil_div((output + 1) * size, out));
      case Kind::Nearest:
        return nearest_band(output);
      case Kind::Linear:
        return linear_band(output);
    }
    unhandled("Resampling::Kind", kind);
  }

  // Calls `visit(input, weight)` for each input of the output at `position`. With `adjoint`, it calls
  // `visit(output, weight)` for each output that reads the input at `position`.
  template <class Visit>
  HEM_PORTABLE void for_each_term(int64_t position, bool adjoint, const Visit& visit) const {
    if (!adjoint) {
      const Band terms = band(position);
      for (int64_t input = terms.first; input < terms.first + terms.count; ++input) visit(input, terms.weight(input));
      return;
    }
    int64_t output = 0;
    for (int64_t end = out; output < end;) {
      const int64_t middle = output + (end - output) / 2;
      const Band probe = band(middle);
      if (probe.first + probe.count > position) {
        end = middle;
      } else {
        output = middle + 1;
      }
    }
    for (; output < out; ++output) {
      const Band reader = band(output);
      if (reader.first > position) break;
      visit(output, reader.weight(position));
    }
  }

 private:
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

  // PyTorch finds the neighbour in single precision, whatever the dtype; beyond 2^24 that would skip inputs.
  HEM_PORTABLE Band nearest_band(int64_t output) const {
    const bool single = greater(size, out) <= 1 << 24;
    const double place =
        single ? static_cast<float>(output) * static_cast<float>(scale) : static_cast<double>(output) * scale;
    return copy_band(lesser(static_cast<int64_t>(place), size - 1));
  }

  HEM_PORTABLE Band linear_band(int64_t output) const {
    const double centre = align_corners ? 0 : 0.5;
    const double place = greater((static_cast<double>(output) + centre) * scale - centre, 0.0);
    const auto first = static_cast<int64_t>(place);
    if (first >= size - 1) return copy_band(size - 1);
    const double fraction = place - static_cast<double>(first);
    return {.first = first, .count = 2, .first_weight = 1 - fraction, .other_weight = fraction};
  }
};

}  // namespace hem::detail

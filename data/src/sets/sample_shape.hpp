#pragma once

#include "data/src/sets/labelled.hpp"

namespace hem::detail {

// The side of a square of that many pixels, or 0.
int64_t square_side(int64_t pixels);

// Whether that many values make one sample of the shape that the options give, or else a square picture.
bool fills_a_sample(int64_t values, const SetOptions& options);

// Gives the samples along the first axis the shape (C, H, W) or (C, L). `sides` is as the sample_shape option, and may
// be empty if the stored shape tells it. The result is a view where it can be.
Array with_sample_shape(const Array& samples, Shape sides, std::optional<bool> channels_last);

}  // namespace hem::detail

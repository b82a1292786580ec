#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// Winograd's F(outputs, taps) along one axis, which takes `points()` multiplications.
struct WinogradForm {
  constexpr int points() const { return outputs + taps - 1; }

  int outputs = 1;
  int taps = 1;
};

inline constexpr int winograd_form_count = 3;
inline constexpr WinogradForm winograd_forms[winograd_form_count] = {{4, 3}, {4, 2}, {2, 5}};
inline constexpr int most_winograd_points = 6;
// A tile's column offsets are padded to this many, so that they are added as vectors.
inline constexpr int winograd_column_slots = 8;

// A square or a row of pixels, of which pixel (i, j) is at the offset `rows[i] + columns[j]` in the image. Transformed,
// it has one point in each plane, and that point's channels start at the offset `slot` in the plane.
struct WinogradTile {
  int64_t rows[most_winograd_points];
  const int64_t* columns;
  int64_t slot;
};

// The tiles for one call of a transform. The planes are read and written in whole vectors, so each slot needs room for
// `channels` rounded up to a vector.
struct WinogradTiles {
  const WinogradTile* first;
  int64_t count;
  int64_t channels;
  int64_t plane_size;
  float* outside;             // read or written in place of any pixel whose offset is negative
  Finish<float> finish = {};  // for outputs, which take no residual
};

// From tiles of an image to the planes, and back. `from_winograd` is the transpose of `to_winograd`, not its inverse:
// see simd/winograd.hpp for the matrices. It adds to inputs and weights, and overwrites outputs, adding any bias.
struct WinogradTransform {
  void (*to_winograd)(float* planes, const float* image, const WinogradTiles& tiles);
  void (*from_winograd)(float* image, const float* planes, const WinogradTiles& tiles, const float* bias);
};

struct WinogradTransforms {
  WinogradTransform input;
  WinogradTransform output;
  WinogradTransform weight;
};

// For each of `winograd_forms`, on tiles that are rows and on square ones.
struct WinogradKernels {
  WinogradTransforms rows[winograd_form_count];
  WinogradTransforms squares[winograd_form_count];
};

}  // namespace hem::detail::cpu

#pragma once

// The boundary between portable code and the code compiled once for each instruction set. Only plain data crosses it:
// the linker would merge a standard container's inline code across instruction sets.

#include <type_traits>

#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/kernels/optimizer.hpp"

namespace hem::detail::cpu {

// One position of a filter or pooling window. It reads at `offset` from a row's source, and `index` is its number in
// the window, which selects its weights. To a Gemm it is one stretch of K, so callers also pass other stretches as
// taps, such as a whole row of a filter or a line of pixels.
struct Tap {
  int64_t offset;
  int64_t index;
};

// The indirection through which the kernels address memory, in offsets that count elements. A row is usually a pixel.
// For each tap, row r reads at `sources[r] + tap.offset`, and it writes at `targets[r]`. All rows share the taps.
struct IndirectRows {
  const int64_t* sources;
  const int64_t* targets;
  int64_t count;
  const Tap* taps;
  int64_t tap_count;
};

// C (M x N) = A (M x K) * B (K x N) + bias, for matmul and all three passes of convolution. A and C are reached through
// `rows`, so A can be the im2col matrix of an image without being built. M is `rows.count`, and K consists of
// `k_per_tap` steps for each tap. For row r and column j:
//
//   c[rows.targets[r] + j] = bias[j] + the sum over the taps and over i < k_per_tap of
//       a[rows.sources[r] + tap.offset + i * a_step] * B(tap.index * k_per_tap + i, j)
//
// An ordinary matrix product is the case of a single tap.
template <class T>
struct Gemm {
  IndirectRows rows;
  const T* a;
  int64_t k_per_tap;
  int64_t a_step;
  const T* b;          // in panels of `panel_width` columns, as `pack` lays them out
  int64_t b_step = 0;  // 0 if B is packed; else the stride of its rows, which must hold whole vectors
  int64_t panel_size;  // the stride from one panel of B to the next
  int64_t n;
  T* c;
  const T* bias = nullptr;
  bool accumulate = false;  // adds to C, and ignores the bias
};

// The side of an input tile of F(4x4, 3x3), and of every tile once it is transformed.
inline constexpr int winograd_tile_size = 6;

// A square of pixels, of which pixel (i, j) is at the offset `rows[i] + columns[j]` in the image. Transformed, it has
// one point in each of 36 planes, and that point's channels start at the offset `slot` in the plane.
struct WinogradTile {
  int64_t rows[winograd_tile_size];
  const int64_t* columns;
  int64_t slot;
};

// The tiles for one call of a transform. The planes are read and written in whole vectors, so each slot needs room for
// `channels` rounded up to a vector.
template <class T>
struct WinogradTiles {
  const WinogradTile* first;
  int64_t count;
  int64_t channels;
  int64_t plane_size;
  T* outside = nullptr;  // read or written in place of any pixel whose offset is negative
};

// From tiles of an image to the 36 planes, and back. `from_winograd` is the transpose of `to_winograd`, not its
// inverse: see simd/winograd.hpp for the matrices.
template <class T>
struct WinogradTransform {
  void (*to_winograd)(T* planes, const T* image, const WinogradTiles<T>& tiles);
  void (*from_winograd)(T* image, const T* planes, const WinogradTiles<T>& tiles, const T* bias);
};

// Copies or adds a plane, a row or a column. A negative `from` stands for the fill value.
struct Move {
  int64_t from;
  int64_t to;
  bool add;
};

struct Moves {
  const Move* first;
  int64_t count;
};

// The moves of `count` rows whose sources are evenly spaced, as are their targets.
struct Strip {
  Move first;
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

// One task of padding or folding: the rows in `strips`, in each of `planes`. Within a row, the interior is one
// contiguous `run`, and each of the `edges` moves `width` elements of the border.
struct RowMoves {
  Moves planes;
  const Strip* strips;
  int64_t strip_count;
  Moves edges;
  int64_t width;
  Move run;
  int64_t run_length;
  int64_t first_column;  // the part of a target row that the run and the edges cover
  int64_t column_count;
  bool streams;  // use non-temporal stores: the run is many cache lines long and the result exceeds the cache
};

// `count` consecutive elements of a channels-last array. The per-channel arrays `mean`, `scale` and `shift` are
// repeated to a length of `period`, a multiple of both the channel count and every vector width.
template <class T>
struct ChannelSpan {
  const T* in;
  const T* grad = nullptr;
  int64_t count;
  int64_t period;
  const T* mean;
  const T* scale = nullptr;
  const T* shift = nullptr;
  bool relu = false;
};

inline constexpr int64_t max_lanes = 16;

// The kernels of one instruction set for float or double.
template <class T>
struct RealKernels {
  int64_t lanes;
  int64_t panel_width;
  int64_t micro_tile_rows;
  void (*map)(MapOp op, T* out, const T* const* inputs, int64_t count);
  void (*gemm)(const Gemm<T>& args);
  // Packs a (rows, columns) matrix as the B of `gemm`, with zeros in the spare columns of the last panel.
  void (*pack)(T* panels, int64_t panel_size, const T* in, int64_t rows, int64_t row_stride, int64_t columns,
               int64_t column_stride);
  // A Gemm with few columns. `a_step` must be 1, each panel of B is one contiguous column, and `accumulate` is not
  // supported. The columns of C lie `column_step` apart.
  void (*narrow_gemm)(const Gemm<T>& args, int64_t column_step);
  // The weight gradient for few output channels. `sums` is (columns, taps, lanes), and over all rows:
  //   sums[column][tap] += the vector at in[source + tap.offset] times the number grad[target + column].
  void (*narrow_weight_grad)(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t columns);
  // From (rows, columns) to (columns, rows), bit for bit.
  void (*transpose)(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows, int64_t columns);
  // sums[i % period] += values[i].
  void (*accumulate)(double* sums, int64_t period, const T* values, int64_t count);

  void (*fold)(T* out, const T* in, const RowMoves& moves);
  // `argmax` holds the index of the tap at which each maximum was found. The rows are output pixels, except in
  // `max_pool_backward`, where they are input pixels.
  void (*max_pool)(T* out, T* argmax, const T* in, const IndirectRows& rows, int64_t channels);
  void (*max_pool_backward)(T* out, const T* grad, const T* argmax, const IndirectRows& rows, int64_t channels);
  void (*max_pool_gather)(T* out, const T* in, const T* argmax, const IndirectRows& rows, int64_t channels);
  // Each channel has its own weight for each tap, at `tap.index * channels + channel`.
  void (*depthwise)(T* out, const T* in, const T* weights, const T* bias, const IndirectRows& rows, int64_t channels);
  // Adds to `sums`, which is laid out like those weights. The rows' targets are in `grad`.
  void (*depthwise_weight_grad)(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t channels);
  // Each writes two arrays of `period` sums: of x - mean and its square, or of g and g * (x - mean).
  void (*moment_sums)(T* sum, T* square_sum, const ChannelSpan<T>& span);
  void (*gradient_sums)(T* sum, T* centred_sum, const ChannelSpan<T>& span);
  void (*normalize)(T* out, const ChannelSpan<T>& span);
  void (*normalize_backward)(T* out, const ChannelSpan<T>& span, const T* slope, const T* offset);
  void (*update)(T* parameter, const T* grad, T* first, T* second, int64_t count, const UpdateFactors<T>& factors);
};

struct KernelSet {
  RealKernels<float> float32;
  RealKernels<double> float64;
  WinogradTransform<float> winograd_input;
  WinogradTransform<float> winograd_output;
  WinogradTransform<float> winograd_weight;
  // Moves any dtype as bytes. `fill` holds the fill value, repeated to the width of the widest vector.
  void (*pad)(std::uint8_t* out, const std::uint8_t* in, const RowMoves& moves, const std::uint8_t* fill);
};

const KernelSet& baseline_kernels();
const KernelSet& avx2_kernels();
const KernelSet& avx512_kernels();

// The set chosen for this CPU.
const KernelSet& kernel_set();

template <class T>
const RealKernels<T>& kernels() {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "the kernels exist for float and double only");
  if constexpr (std::is_same_v<T, float>) {
    return kernel_set().float32;
  } else {
    return kernel_set().float64;
  }
}

}  // namespace hem::detail::cpu

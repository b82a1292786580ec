#pragma once

// The boundary between portable code and the code compiled once for each instruction set. Only plain data crosses it:
// the linker would merge a standard container's inline code across instruction sets.

#include <type_traits>

#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/kernels/optimizer.hpp"

namespace hem::detail::cpu {

// A position of a kernel: where it reads, relative to a row's start, and its number.
struct Tap {
  int64_t offset;
  int64_t index;
};

// Rows that all read through the same taps. Offsets count elements.
struct IndirectRows {
  const int64_t* sources;
  const int64_t* targets;
  int64_t count;
  const Tap* taps;
  int64_t tap_count;
};

// out[target + n] = bias[n] + sum over taps and i < run of left[source + tap.offset + i * step] * right(tap.index * run
// + i, n). It serves matmul and all three passes of convolution.
template <class T>
struct Gemm {
  IndirectRows rows;
  const T* a;
  int64_t k_per_tap;
  int64_t a_step;
  const T* b;          // in panels of `panel_width` columns, as `pack` lays them out
  int64_t b_step = 0;  // from row to row, for an operand that is not packed; its rows hold whole vectors
  int64_t panel_size;
  int64_t n;
  T* c;
  const T* bias = nullptr;
  bool accumulate = false;  // adds to `out`, and ignores the bias
};

// Winograd's tiles have this many points along each axis.
inline constexpr int winograd_tile_size = 6;

// A square of pixels at the offsets `rows[i] + columns[j]`, and the place of its channels in each plane.
struct WinogradTile {
  int64_t rows[winograd_tile_size];
  const int64_t* columns;
  int64_t slot;
};

// The planes have room for whole vectors.
template <class T>
struct WinogradTiles {
  const WinogradTile* first;
  int64_t count;
  int64_t channels;
  int64_t plane_size;
  T* outside = nullptr;  // stands for every pixel with a negative offset
};

// An adjoint pair, between tiles of an image and one plane for each point.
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

// Moves of rows that step evenly.
struct Strip {
  Move first;
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

// Padding or folding of some rows of some planes. A row is one run and its edges, which are `width` elements each.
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
  bool streams;  // the run is many cache lines long, and the result too large for the cache
};

// A stretch of channels-last elements. The per-channel values repeat up to `period`, a multiple of every vector width.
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

template <class T>
struct RealKernels {
  int64_t lanes;
  int64_t panel_width;
  int64_t micro_tile_rows;
  void (*map)(MapOp op, T* out, const T* const* inputs, int64_t count);
  void (*gemm)(const Gemm<T>& args);
  // Lays out a (rows, columns) matrix for `product`, with zeros in the spare columns of the last panel.
  void (*pack)(T* panels, int64_t panel_size, const T* in, int64_t rows, int64_t row_stride, int64_t columns,
               int64_t column_stride);
  // A Product with a step of 1 and panels of one column each. Its results lie `column_step` apart.
  void (*narrow_gemm)(const Gemm<T>& args, int64_t column_step);
  // sums[column][tap] += the vector at in[source + tap.offset] times grad[target + column], over all rows.
  void (*narrow_weight_grad)(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t columns);
  // From (rows, columns) to (columns, rows), bit for bit.
  void (*transpose)(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows, int64_t columns);
  // sums[i % period] += values[i].
  void (*accumulate)(double* sums, int64_t period, const T* values, int64_t count);

  void (*fold)(T* out, const T* in, const RowMoves& moves);
  void (*max_pool)(T* out, T* argmax, const T* in, const IndirectRows& rows, int64_t channels);
  void (*max_pool_backward)(T* out, const T* grad, const T* argmax, const IndirectRows& rows, int64_t channels);
  void (*max_pool_gather)(T* out, const T* in, const T* argmax, const IndirectRows& rows, int64_t channels);
  // Each channel has its own weight for each tap, at `tap.index * channels + channel`.
  void (*depthwise)(T* out, const T* in, const T* weights, const T* bias, const IndirectRows& rows, int64_t channels);
  // Adds to `sums`, which is laid out like those weights. The rows' targets are in `grad`.
  void (*depthwise_weight_grad)(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t channels);
  // Both write `period` sums: of x - mean and its square, or of g and g * (x - mean).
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
  // In bytes. `fill` repeats the fill value for the width of any vector.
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

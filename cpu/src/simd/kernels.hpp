#pragma once

// The boundary between portable code and the code compiled once for each instruction set. Only plain data crosses it:
// the linker would merge a standard container's inline code across instruction sets.
//
// This header has the kernels of matrix products. Each other family has a table of its own, which
// FAMILY_kernels.hpp declares and FAMILY.hpp fills.

#include <type_traits>

#include "framework/src/kernels/portable.hpp"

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

// Memory that is needed after some calls of a kernel. They fetch it into the second-level cache, a few lines at a time,
// so that the waiting overlaps their arithmetic. A GEMM counts its work in multiply-adds.
struct Prefetcher {
  // Evenly spaced rows of bytes.
  struct Region {
    const char* start;
    int64_t row_bytes;
    int64_t rows;
    int64_t stride;
  };

  Region regions[3];  // fetched from the last to the first
  int64_t count = 0;
  int64_t done = 0;  // the bytes already fetched of the current row
  double bytes_per_work = 0;
  double due_bytes = 0;
};

// What each float of a product's operands holds: a number, or a pair of bfloat16 values. AVX512-BF16 multiplies those,
// and so, slowly, does its portable twin.
enum class Factors : std::uint8_t { Plain, Pairs, EmulatedPairs };

// What a kernel does to its sums last, while they are in registers: it adds a residual, which is laid out like the
// result, and then clamps them.
template <class T>
struct Finish {
  const T* residual = nullptr;
  bool clamps = false;
  T low = 0;
  T high = 0;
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
  const T* b;              // in panels, as `pack` lays them out
  int64_t panel_width;     // a whole number of vectors, and no more than `widest_panel`
  int64_t b_step = 0;      // 0 if B is packed; else the stride of its rows, which must hold whole vectors
  int64_t panel_size = 0;  // the stride from one panel of B to the next
  int64_t n;
  T* c;
  const T* bias = nullptr;
  bool accumulate = false;  // adds to C, and ignores the bias
  Prefetcher* prefetcher = nullptr;
  // These three are not for `narrow_gemm`.
  Finish<T> finish = {};
  Factors factors = Factors::Plain;
  const T* next_b = nullptr;  // the panel of the next call, if it has to come from memory meanwhile
};

inline constexpr int64_t max_lanes = 16;
// The shortest side of a matrix that `transpose` moves faster than a plain loop does.
inline constexpr int64_t least_transposed_side = 6;

// The kernels of matrix products, for float or double.
template <class T>
struct RealKernels {
  int64_t lanes;
  int64_t widest_panel;
  void (*gemm)(const Gemm<T>& args);
  // Packs a (rows, columns) matrix as the B of `gemm`, with zeros in the spare lanes of its last vector.
  void (*pack)(T* panels, int64_t panel_width, int64_t panel_size, const T* in, int64_t rows, int64_t row_stride,
               int64_t columns, int64_t column_stride);
  // A Gemm with few columns. `a_step` must be 1, each panel of B is one contiguous column, and `accumulate` is not
  // supported. The columns of C lie `column_step` apart.
  void (*narrow_gemm)(const Gemm<T>& args, int64_t column_step);
  // The weight gradient for few output channels. `sums` is (columns, taps, lanes), and over all rows:
  //   sums[column][tap] += the vector at in[source + tap.offset] times the number grad[target + column].
  void (*narrow_weight_grad)(T* sums, const T* in, const T* grad, const IndirectRows& rows, int64_t columns);
  // From (rows, columns) to (columns, rows), bit for bit.
  void (*transpose)(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t rows, int64_t columns);
  // Runs multiply-adds as fast as the core can, and returns their number.
  int64_t (*spin)();
};

// A table of kernels for float, and one for double.
template <template <class> class Table>
struct ForReals {
  template <class T>
  const Table<T>& of() const {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "the kernels exist for float and double only");
    if constexpr (std::is_same_v<T, float>) {
      return float32;
    } else {
      return float64;
    }
  }

  Table<float> float32;
  Table<double> float64;
};

struct DepthwiseKernels;
struct ElementwiseKernels;
struct NormalizationKernels;
struct PaddingKernels;
struct PoolingKernels;
struct RandomKernels;
struct ReductionKernels;
struct ResamplingKernels;
struct SoftmaxKernels;
struct WinogradKernels;

// All kernels of one instruction set.
struct KernelSet {
  const ForReals<RealKernels>& products;
  const DepthwiseKernels& depthwise;
  const ElementwiseKernels& elementwise;
  const NormalizationKernels& normalization;
  const PaddingKernels& padding;
  const PoolingKernels& pooling;
  const RandomKernels& random;
  const ReductionKernels& reduction;
  const ResamplingKernels& resampling;
  const SoftmaxKernels& softmax;
  const WinogradKernels& winograd;
  // Rounds each element of `first` to bfloat16 and pairs it with that of `second`, or with 0 if that is null.
  void (*make_pairs)(float* out, const float* first, const float* second, int64_t count);
};

const KernelSet& baseline_kernels();
const KernelSet& avx2_kernels();
const KernelSet& avx512_kernels();

// The set chosen for this CPU.
const KernelSet& kernel_set();

template <class T>
const RealKernels<T>& kernels() {
  return kernel_set().products.of<T>();
}

// Rows that lie a multiple of this apart compete for a few of the cache's sets.
inline constexpr int64_t aliasing_bytes = 512;

// The room for a row in whole vectors, with a spare cache line where the rows would alias.
template <class T>
int64_t unaliased_pitch(int64_t columns) {
  constexpr int64_t size = sizeof(T);
  const int64_t pitch = round_up(columns, kernels<T>().lanes);
  return pitch + (pitch * size % aliasing_bytes == 0 ? 64 / size : 0);
}

// The width that cuts some columns into the fewest panels, of nearly equal widths.
template <class T>
int64_t panel_width_for(int64_t columns) {
  return round_up(ceil_div(columns, ceil_div(columns, kernels<T>().widest_panel)), kernels<T>().lanes);
}

}  // namespace hem::detail::cpu

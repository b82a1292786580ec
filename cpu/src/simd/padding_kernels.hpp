#pragma once

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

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

template <class T>
struct RealPaddingKernels {
  void (*fold)(T* out, const T* in, const RowMoves& moves);
};

struct PaddingKernels {
  ForReals<RealPaddingKernels> real;
  // Moves any dtype as bytes. `fill` holds the fill value, repeated to the width of the widest vector.
  void (*pad)(std::uint8_t* out, const std::uint8_t* in, const RowMoves& moves, const std::uint8_t* fill);
};

template <class T>
const RealPaddingKernels<T>& padding_kernels() {
  return kernel_set().padding.real.of<T>();
}

}  // namespace hem::detail::cpu

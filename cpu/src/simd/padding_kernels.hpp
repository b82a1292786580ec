#pragma once

// Padding and folding make each row of their target from its source rows, in one of two ways: by segments or by
// shuffles. All offsets and lengths here are in bytes.

#include "cpu/src/simd/kernels.hpp"

namespace hem::detail::cpu {

// The rows to make: the same `count` in each volume. A task is a range of them, numbered through all volumes. Row r
// begins at line `targets[r]` of its volume of `out`, and reads the rows of `in` that begin at the lines from
// `sources[starts[r]]` to `sources[starts[r + 1] - 1]`. Folding sums them. A row without sources holds the fill value.
struct TargetRows {
  struct Bytes {
    int64_t line;
    int64_t row;  // one line, or a band of several
    int64_t volume;
  };

  std::uint8_t* out;
  const std::uint8_t* in;
  const std::uint8_t* fill;  // repeated to the width of the widest vector
  const int64_t* targets;
  const int64_t* starts;
  const int64_t* sources;
  int64_t count;
  Bytes source;
  Bytes target;
};

// Stream is a copy that bypasses the cache.
enum class Action : std::uint8_t { Copy, Stream, Add, Fill };

// A part of a row: `count` evenly spaced pieces, each of `length` contiguous bytes.
struct Segment {
  Action action;
  int64_t from;
  int64_t to;
  int64_t length;
  int64_t count = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

// The narrowest vector is shuffled by bytes, and the wider ones by words of four bytes.
inline constexpr int64_t narrowest_shuffle = 16;
constexpr int64_t shuffled_lane_bytes(int64_t vector_bytes) { return vector_bytes == narrowest_shuffle ? 1 : 4; }

// Loads a vector at `from` in the source row, and gives lane i of the result its lane `picks[i]`, or nothing if that
// is negative. One or more shuffles make a vector of the target row, and the first of them has the other fields.
struct Shuffle {
  std::int8_t picks[max_lanes];
  std::uint16_t from;
  std::uint16_t to;
  std::uint16_t near;  // as far into the source row as `to` is into the target row
  std::uint16_t further_shuffles;
};

inline constexpr int64_t longest_shuffled_row = 1 << 13;
// So many rows go through a program together, and share the cost of reading it.
inline constexpr int64_t row_group = 4;

// Makes a row of whole vectors, and of one `run` that is a plain copy and may be empty. Nothing outside the row is read
// or written.
struct RowProgram {
  int64_t vector_bytes;
  const Shuffle* begin;
  const Shuffle* end;
  bool fills;  // some lanes have no source
  Segment run;
};

struct RowKernels {
  void (*by_segments)(const TargetRows& rows, int64_t begin, int64_t end, const Segment* segments, int64_t count);
  void (*by_shuffles)(const TargetRows& rows, int64_t begin, int64_t end, const RowProgram& program);
};

struct PaddingKernels {
  int64_t widest_shuffle;  // 0 if the instruction set has none
  RowKernels pad;          // for any dtype
  RowKernels fold_float32;
  RowKernels fold_float64;
};

}  // namespace hem::detail::cpu

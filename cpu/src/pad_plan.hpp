#pragma once

// Turns the index maps of padding into what its kernels follow: tables of sources, and segments.

#include <span>
#include <vector>

#include "cpu/src/simd/padding_kernels.hpp"
#include "framework/src/kernels/axis_map.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

struct Interval {
  int64_t size() const { return end - begin; }
  // The part that lies in `bounds`.
  Interval within(Interval bounds) const;
  bool operator==(const Interval&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// An axis with a direction: from the input to the padded array or, if it `folds`, the other way.
struct DirectedAxis {
  int64_t source_size() const { return folds ? map.padded : map.size; }
  int64_t target_size() const { return folds ? map.size : map.padded; }
  // The targets that are copies of the source `shift()` further on, with nothing added.
  Interval plain() const;
  int64_t shift() const { return folds ? map.before : -map.before; }
  bool operator==(const DirectedAxis& other) const;

  AxisMap map;
  bool folds;
};

// Neighbouring axes, seen as one flat axis.
using DirectedAxes = std::span<const DirectedAxis>;
int64_t source_size(DirectedAxes axes);
int64_t target_size(DirectedAxes axes);

// Evenly spaced targets of an axis.
struct Lines {
  static Lines in(Interval targets) { return {targets.begin, targets.size(), 1}; }

  int64_t first;
  int64_t count;
  int64_t step;
};

// Some targets with their sources. Those of the i-th begin at `sources[starts[i]]`, and ascend.
struct SourceTable {
  std::span<const int64_t> operator[](int64_t i) const {
    return {sources.data() + starts[i], sources.data() + starts[i + 1]};
  }

  std::vector<int64_t> targets;
  std::vector<int64_t> starts;
  std::vector<int64_t> sources;
};
// The given `entries` of the table of all targets that lie on the `lines` of the last axis.
SourceTable sources_of(DirectedAxes axes, Lines lines, Interval entries);
SourceTable sources_of(DirectedAxes axes, Interval targets);

// Copies to some targets, each of `width` bytes, from the sources `shift` further on. A long copy bypasses the cache if
// it `may_stream`.
Segment copy_of(Interval targets, int64_t shift, int64_t width, bool may_stream);

// Visits the segments that make some targets of an axis, each of `width` bytes. Those that add come last.
void for_each_segment(const DirectedAxis& axis, Interval targets, int64_t width, bool may_stream,
                      FunctionRef<const Segment&> visit);

}  // namespace hem::detail::cpu

#pragma once

#include <span>

#include "cpu/src/cpu_backend.hpp"

namespace hem::detail::cpu {

// Measures a result's channels for the batch norm after it, a part at a time while that is in the cache. The plan fixes
// the parts, so the moments do not depend on the number of threads.
template <class T>
class PartMoments {
 public:
  // It does nothing if `moments` is null, or if a pass over the whole result would find that in the cache too.
  PartMoments(ChannelMoments* moments, const Array& out, int64_t parts);

  bool is_wanted() const { return moments_ != nullptr; }
  // The part's pixels lie at `start` plus each of the offsets.
  void measure(int64_t part, int64_t start, std::span<const int64_t> offsets, int64_t first_channel,
               int64_t last_channel) const;
  void combine() const;

 private:
  // A pivot, and the sums of the distances from it and of their squares.
  enum Row : std::uint8_t { Pivot, Sum, SquareSum, RowCount };
  T* row(int64_t part, Row which) const { return rows_.data() + (part * RowCount + which) * out_.shape[1]; }

  ChannelMoments* moments_;
  const Array& out_;
  int64_t parts_;
  Scratch<T> rows_;
  Scratch<int64_t> pixels_;
};

}  // namespace hem::detail::cpu

#pragma once

// A Resampling along one axis, written out in the two forms that the kernels read.

#include <algorithm>

#include "cpu/src/simd/resampling_kernels.hpp"
#include "cpu/src/table.hpp"
#include "framework/src/kernels/resample.hpp"

namespace hem::detail::cpu {

// The rows of an axis's matrix for a range of targets. Its sources are those that these targets read, or all of them if
// it has all targets.
template <class T>
class AxisMatrix {
 public:
  void list(const Resampling& map, bool adjoint, int64_t begin, int64_t end) {
    runs_.resize(end - begin);
    const bool one_weight = map.kind != Resampling::Kind::Linear && map.kind != Resampling::Kind::Cubic;
    weight_step_ = one_weight && !adjoint ? 0 : 1;
    const bool whole = targets() == (adjoint ? map.size : map.out);
    first_source_ = whole ? 0 : adjoint ? map.first_reader(begin) : map.band(begin).first;
    adjoint ? list_readers(map, one_weight, begin) : list_bands(map, one_weight, begin);
    sources_ = !whole ? runs_.back().first + runs_.back().count : adjoint ? map.out : map.size;
  }

  int64_t first_source() const { return first_source_; }
  int64_t sources() const { return sources_; }
  int64_t targets() const { return std::ssize(runs_); }
  BandedMatrix<T> view() const { return {runs_.data(), weights_.data(), weight_step_, targets(), sources()}; }

 private:
  static int64_t most_weights(const Resampling& map) { return map.kind == Resampling::Kind::Cubic ? 4 : 2; }

  void list_bands(const Resampling map, bool one_weight, int64_t output) {
    weights_.resize(most_weights(map) * runs_.size());
    int64_t weight = 0;
    for (SourceRun& run : runs_) {
      const Band band = map.band(output++);
      run = {.first = band.first - first_source_, .count = band.count, .weight = weight};
      weights_[weight++] = static_cast<T>(band.first_weight);
      for (int64_t i = 1; !one_weight && i < band.count; ++i)
        weights_[weight++] = static_cast<T>(band.weight(band.first + i));
    }
  }

  // An input's readers are the bands that have started by then, less those that have ended. If each band has one
  // weight, the runs share a list of those, and long windows take no more room than short ones.
  void list_readers(const Resampling map, bool one_weight, int64_t input) {
    const int64_t count = targets();
    const int64_t readers = map.first_beyond(input + count - 1) - first_source_;
    Table<int64_t> started(count + 1, 0);
    Table<int64_t> ended(count + 1, 0);
    weights_.resize(one_weight ? readers : most_weights(map) * readers);
    for (int64_t reader = 0; reader < readers; ++reader) {
      const Band band = map.band(first_source_ + reader);
      started[std::max<int64_t>(band.first - input, 0)] = reader + 1;
      ended[std::min(band.first + band.count - input, count)] = reader + 1;
      weights_[reader] = static_cast<T>(band.first_weight);
    }
    int64_t first = 0;
    int64_t end = 0;
    int64_t weight = 0;
    for (int64_t i = 0; i < count; ++i) {
      first = std::max(first, ended[i]);
      end = std::max(end, started[i]);
      runs_[i] = {.first = first, .count = end - first, .weight = one_weight ? first : weight};
      for (int64_t reader = first; !one_weight && reader < end; ++reader)
        weights_[weight++] = static_cast<T>(map.band(first_source_ + reader).weight(input + i));
    }
  }

  Table<SourceRun> runs_;
  Table<T> weights_;
  int64_t first_source_ = 0;
  int64_t sources_ = 0;
  int64_t weight_step_ = 0;
};

// A matrix as shuffles of a line of (sources, inner). The line of targets must fill a vector.
template <class T>
class LineShuffles {
 public:
  void list(const BandedMatrix<T>& matrix, int64_t inner, int64_t lanes) {
    sources_ = matrix.sources * inner;
    targets_ = matrix.targets * inner;
    shuffles_.clear();
    ends_.clear();
    for (int64_t next = 0; next < targets_; next += lanes) {
      list_vector(matrix, inner, lanes, std::min(next, targets_ - lanes));
      ends_.push_back(std::ssize(shuffles_));
    }
  }

  ShuffledLine<T> view() const { return {shuffles_.data(), ends_.data(), targets_, sources_}; }

 private:
  // Each shuffle starts at the first source that is still wanted, and serves every lane whose next source it holds.
  void list_vector(const BandedMatrix<T>& matrix, int64_t inner, int64_t lanes, int64_t first_target) {
    constexpr int64_t words = sizeof(T) / 4;
    SourceRun wanted[max_lanes];  // in elements, and `inner` apart
    T idle_weights[max_lanes];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      int64_t target = first_target + lane;
      const int64_t column = unravel(target, inner);
      wanted[lane] = matrix.runs[target];
      wanted[lane].first = wanted[lane].first * inner + column;
      // A lane that picks nothing gets 0. Times -0, that changes no sum, not even the sign of a zero.
      idle_weights[lane] = wanted[lane].count > 0 ? -T{0} : T{0};
    }
    for (bool more = true; more;) {
      WeightedShuffle<T> shuffle{.from = std::max<int64_t>(sources_ - lanes, 0), .picks = {}, .weights = {}};
      for (int64_t lane = 0; lane < lanes; ++lane) {
        if (wanted[lane].count > 0) shuffle.from = std::min(shuffle.from, wanted[lane].first);
      }
      more = false;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        SourceRun& run = wanted[lane];
        const bool served = run.count > 0 && run.first < shuffle.from + lanes;
        for (int64_t word = 0; word < words; ++word)
          shuffle.picks[lane * words + word] =
              served ? static_cast<int>((run.first - shuffle.from) * words + word) : -1;
        shuffle.weights[lane] = served ? matrix.weights[run.weight] : idle_weights[lane];
        if (served) run = {run.first + inner, run.count - 1, run.weight + matrix.weight_step};
        more = more || run.count > 0;
      }
      shuffles_.push_back(shuffle);
    }
  }

  Table<WeightedShuffle<T>> shuffles_;
  Table<int64_t> ends_;
  int64_t targets_ = 0;
  int64_t sources_ = 0;
};

}  // namespace hem::detail::cpu

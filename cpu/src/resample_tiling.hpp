#pragma once

// The plan of a resampling, which the shapes alone decide.

#include <algorithm>

#include "framework/src/kernels/resample.hpp"

namespace hem::detail::cpu::resampling {

inline constexpr int64_t least_row = 8;          // the fewest elements that are worth a vector
inline constexpr int64_t transposed_lines = 32;  // that are transposed together

// What the lanes of a vector hold while the last axis is resampled.
// `None` is for so few lines that no table repays its listing.
enum class Lanes : std::uint8_t { Channels, Shuffled, Lines, Planes, None };

// The shapes of a resampling, and how it is cut into tiles. A slice is all that lies at one position of the first axis.
struct Tiling {
  Tiling(std::span<const Resampling> all_maps, bool adjoint, int64_t outer, int64_t channels, int64_t vector,
         bool can_shuffle)
      : maps(all_maps), adjoint(adjoint), planes(outer), inner(channels) {
    for (; maps.size() > 1 && maps.front().is_identity(); maps = maps.subspan(1)) planes *= maps.front().size;
    for (; maps.size() > 1 && maps.back().is_identity(); maps = maps.first(maps.size() - 1)) inner *= maps.back().size;
    source_slice = target_slice = inner;
    for (int64_t axis = 1; axis < dims(); ++axis) {
      source_slice *= sources(axis);
      target_slice *= targets(axis);
    }
    lanes = choose_lanes(vector, can_shuffle);
    joins_axes = dims() > 1 && (lanes == Lanes::Shuffled || inner >= vector) && joining_pays();
    for (const int64_t axis : resampling_order(maps, adjoint)) {
      if (!joins_axes || axis != dims() - 2) order.push_back(axis);
    }
    cut();
  }

  int64_t dims() const { return std::ssize(maps); }
  int64_t sources(int64_t axis) const { return adjoint ? maps[axis].out : maps[axis].size; }
  int64_t targets(int64_t axis) const { return adjoint ? maps[axis].size : maps[axis].out; }

  std::span<const Resampling> maps;  // without those at either end that change nothing
  bool adjoint;
  int64_t planes;
  int64_t inner;
  int64_t source_slice;
  int64_t target_slice;
  Lanes lanes;
  bool joins_axes;     // the last axis takes the one before it along
  Shape order;         // of the steps
  int64_t strips = 1;  // in a plane
  int64_t groups = 1;  // of planes
  int64_t cost = 0;    // of a tile

 private:
  // The sources that a typical target sums, and the sources that there are for each target.
  double run(int64_t axis) const {
    const int64_t middle = maps[axis].out / 2;
    const auto band = static_cast<double>(maps[axis].band(middle).count);
    return adjoint ? band * shrinkage(axis) : band;
  }
  double shrinkage(int64_t axis) const {
    return static_cast<double>(sources(axis)) / static_cast<double>(targets(axis));
  }
  int64_t fewer(int64_t axis) const { return std::min(sources(axis), targets(axis)); }
  int64_t more(int64_t axis) const { return std::max(sources(axis), targets(axis)); }
  int64_t slice() const { return std::max(source_slice, target_slice); }

  Lanes choose_lanes(int64_t vector, bool can_shuffle) const {
    const int64_t last = dims() - 1;
    // Long windows are summed where they lie, since transposing them would cost more than that.
    if (inner >= vector || run(last) >= 64) return Lanes::Channels;
    const bool is_cubic = maps[last].kind == Resampling::Kind::Cubic;  // whose four weights need a table
    if (dims() == 1 && planes * inner < least_row && run(last) < 16 && !is_cubic) return Lanes::None;
    int64_t lines = planes;
    for (int64_t axis = 0; axis < last; ++axis) lines *= fewer(axis);
    // Listing the shuffles takes many lines to repay. A vector takes about `run * shrinkage` of them, and transposing
    // costs as much as four for each vector on either side.
    if (can_shuffle && targets(last) * inner >= vector && static_cast<double>(lines) >= 8 * std::min(run(last), 4.0) &&
        (run(last) - 4) * std::max(shrinkage(last), 1.0) <= 12)
      return Lanes::Shuffled;
    if (inner >= least_row) return Lanes::Channels;
    const bool tiny = fewer(last) * inner < vector && more(0) <= 4096 / slice();
    return planes >= least_row && (dims() == 1 || tiny) ? Lanes::Planes : Lanes::Lines;
  }

  // Compares the loads and stores for each target. One step is worth some more of them, since it keeps the memory busy.
  bool joining_pays() const {
    const double rows = run(dims() - 2);
    const double columns = run(dims() - 1);
    const double in_turn =
        std::min((rows + 1) * shrinkage(dims() - 1) + columns, (columns + 1) * shrinkage(dims() - 2) + rows);
    return rows * columns <= std::min(1.25 * in_turn, 64.0);
  }

  // A tile has about 8192 elements, but enough slices to be transposed, or to outweigh those that it shares with its
  // neighbours.
  void cut() {
    const bool whole_planes = lanes == Lanes::Planes;
    const int64_t most_slices = 8192 / std::max(slice() * (whole_planes ? transposed_lines : 1), least_row);
    const bool shares = run(0) > shrinkage(0);
    const int64_t least_slices = lanes == Lanes::Lines && dims() == 2 ? transposed_lines : shares ? 4 : 1;
    // A single step has no buffer to keep in cache, and computes nothing twice.
    const int64_t cuts = joins_axes && dims() == 2
                             ? std::min(more(0) / std::max<int64_t>(most_slices, shares ? 8 : 1), targets(0))
                             : std::min(more(0) / std::max<int64_t>(most_slices, 1), fewer(0) / least_slices);
    strips = std::max<int64_t>(cuts, 1);
    if (whole_planes && dims() > 1) strips = 1;
    // One source can have any number of targets, so the strips must also bound the tables.
    if (dims() == 1) strips = std::max(strips, targets(0) / 4096);
    const int64_t together =
        whole_planes ? transposed_lines
        : strips > 1 ? 1
                     : std::max(most_slices / more(0), lanes == Lanes::Lines ? ceil_div(least_slices, fewer(0)) : 1);
    groups = std::max<int64_t>(planes / together, 1);
    cost = planes / groups * ceil_div(more(0), strips) * slice() * dims();
  }
};

}  // namespace hem::detail::cpu::resampling

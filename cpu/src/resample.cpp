// Average pooling and resizing, and their adjoints, of (planes, one to three spatial axes, inner). A row-major array has
// N * C planes and an `inner` of 1, and a channels-last one has N planes and C. Along each axis, a target is a weighted
// sum of a run of sources. The work is cut into tiles: a few small planes, or a strip of a large one's first axis. A
// tile goes through all axes in turn, in buffers that stay in cache.
//
// The kernels' vectors run along whatever follows an axis in memory. After the last axis that may be too little. Then
// short runs are picked from a line by shuffles, and for longer ones some lines are transposed, so that each lane holds
// a line of its own. Tiny planes are transposed whole. Where runs are short, the last two axes go in one step.

#include <algorithm>
#include <utility>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/resample_tables.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t least_row = 8;          // the fewest elements that are worth a vector
constexpr int64_t transposed_lines = 32;  // that are transposed together

// The start of one of `parts` nearly equal parts of `count`.
int64_t part_start(int64_t count, int64_t parts, int64_t part) {
  return count / parts * part + std::min(part, count % parts);
}

// What the lanes of a vector hold while the last axis is resampled.
enum class Lanes : std::uint8_t { Channels, Shuffled, Lines, Planes };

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
    const auto band = static_cast<double>(maps[axis].band(maps[axis].out / 2).count);
    return adjoint ? band * shrinkage(axis) : band;
  }
  double shrinkage(int64_t axis) const { return static_cast<double>(sources(axis)) / static_cast<double>(targets(axis)); }
  int64_t fewer(int64_t axis) const { return std::min(sources(axis), targets(axis)); }
  int64_t more(int64_t axis) const { return std::max(sources(axis), targets(axis)); }
  int64_t slice() const { return std::max(source_slice, target_slice); }

  Lanes choose_lanes(int64_t vector, bool can_shuffle) const {
    const int64_t last = dims() - 1;
    // Long windows are summed where they lie, since transposing them would cost more than that.
    if (inner >= vector || run(last) >= 64) return Lanes::Channels;
    int64_t lines = planes;
    for (int64_t axis = 0; axis < last; ++axis) lines *= fewer(axis);
    // Listing the shuffles takes many lines to repay. A vector takes about `run * shrinkage` of them, and transposing
    // costs as much as four for each vector on either side.
    if (can_shuffle && targets(last) * inner >= vector && lines >= 32 && (run(last) - 4) * std::max(shrinkage(last), 1.0) <= 12)
      return Lanes::Shuffled;
    if (inner >= least_row) return Lanes::Channels;
    const bool tiny = fewer(last) * inner < vector && more(0) <= 4096 / slice();
    return planes >= least_row && (dims() == 1 || tiny) ? Lanes::Planes : Lanes::Lines;
  }

  // Compares the loads and stores for each target. One step is worth some more of them, since it keeps the memory busy.
  bool joining_pays() const {
    const double rows = run(dims() - 2);
    const double columns = run(dims() - 1);
    const double in_turn = std::min((rows + 1) * shrinkage(dims() - 1) + columns, (columns + 1) * shrinkage(dims() - 2) + rows);
    return rows * columns <= std::min(1.25 * in_turn, 64.0);
  }

  // A tile has about 8192 elements, but enough slices to be transposed, or to outweigh those that it shares with its
  // neighbours.
  void cut() {
    const bool whole_planes = lanes == Lanes::Planes;
    const int64_t most_slices = 8192 / std::max(slice() * (whole_planes ? transposed_lines : 1), least_row);
    const int64_t least_slices = lanes == Lanes::Lines && dims() == 2          ? transposed_lines
                                 : order.rank() > 1 && targets(0) > sources(0) ? 4
                                                                               : 1;
    strips = std::max<int64_t>(std::min(more(0) / std::max<int64_t>(most_slices, 1), fewer(0) / least_slices), 1);
    if (whole_planes && dims() > 1) strips = 1;
    // One source can have any number of targets, so the strips must also bound the tables.
    if (dims() == 1) strips = std::max(strips, targets(0) / 4096);
    const int64_t together = whole_planes ? transposed_lines
                             : strips > 1 ? 1
                                          : std::max(most_slices / more(0), ceil_div(least_slices, fewer(0)));
    groups = std::max<int64_t>(planes / together, 1);
    cost = planes / groups * ceil_div(more(0), strips) * slice() * dims();
  }
};

// The tables for a range of one axis's targets. The last axis may also have shuffles.
template <class T>
struct AxisTables {
  void list(const Tiling& tiling, int64_t axis, int64_t begin, int64_t end) {
    matrix.list(tiling.maps[axis], tiling.adjoint, begin, end);
    const int64_t lanes = kernels<T>().lanes;
    shuffled = tiling.lanes == Lanes::Shuffled && axis + 1 == tiling.dims() &&
               matrix.targets() * tiling.inner >= lanes;
    if (shuffled) shuffles.list(matrix.view(), tiling.inner, lanes);
  }

  AxisMatrix<T> matrix;
  LineShuffles<T> shuffles;
  bool shuffled = false;
};

// Lines of `length` elements that lie `pitch` apart.
template <class T>
struct Lines {
  T* data;
  int64_t length;
  int64_t pitch;
};

// One thread's buffers, and the tables of its strip. `whole` has those of the axes that are not cut.
template <class T>
class TileResampler {
 public:
  TileResampler(const Tiling& tiling, const AxisTables<T>* whole)
      : tiling_(tiling), tables_{tiling.strips > 1 ? &strip_tables_ : whole, whole + 1, whole + 2} {}

  // The tiles of one strip have neighbouring numbers, so that its tables serve them all.
  void run(T* out, const T* in, int64_t tile) {
    const Tiling& t = tiling_;
    int64_t strip = tile;
    const int64_t group = unravel(strip, t.groups);
    const int64_t first_target = part_start(t.targets(0), t.strips, strip);
    if (t.strips > 1 && std::exchange(strip_, strip) != strip)
      strip_tables_.list(t, 0, first_target, part_start(t.targets(0), t.strips, strip + 1));
    const AxisMatrix<T>& matrix = tables_[0]->matrix;
    const int64_t plane = part_start(t.planes, t.groups, group);
    const int64_t planes = part_start(t.planes, t.groups, group + 1) - plane;
    const Lines<T> to{.data = out + (plane * t.targets(0) + first_target) * t.target_slice,
                      .length = matrix.targets() * t.target_slice,
                      .pitch = t.targets(0) * t.target_slice};
    const Lines<const T> from{.data = in + (plane * t.sources(0) + matrix.first_source()) * t.source_slice,
                              .length = matrix.sources() * t.source_slice,
                              .pitch = t.sources(0) * t.source_slice};
    if (t.lanes != Lanes::Planes) return all_axes(to.data, from.data, planes, t.inner);
    in_lanes(to, from, planes, [&](T* results, const T* values) { all_axes(results, values, 1, t.inner * planes); });
  }

 private:
  static T* room_for(Table<T>& buffer, int64_t count) {
    buffer.clear();
    buffer.resize(count);
    return buffer.data();
  }

  // Runs `body(out, in)` on the lines transposed to (length, count).
  template <class Body>
  void in_lanes(Lines<T> out, Lines<const T> in, int64_t count, const Body& body) {
    T* values = room_for(transposed_[0], in.length * count);
    T* results = room_for(transposed_[1], out.length * count);
    kernels<T>().transpose(values, count, in.data, in.pitch, count, in.length);
    body(results, values);
    kernels<T>().transpose(out.data, out.pitch, results, count, out.length, count);
  }

  void one_axis(T* out, const T* in, int64_t axis, int64_t outer, int64_t inner) {
    if (tables_[axis]->shuffled) {
      constexpr SourceRun run{.first = 0, .count = 1, .weight = 0};
      constexpr T one = 1;
      return resampling_kernels<T>().shuffle_planes(out, in, {&run, &one, 0, 1, 1}, tables_[axis]->shuffles.view(), outer);
    }
    const auto resample = resampling_kernels<T>().resample;
    const BandedMatrix<T> matrix = tables_[axis]->matrix.view();
    if (tiling_.lanes != Lanes::Lines || inner >= least_row || outer < least_row)
      return resample(out, in, matrix, outer, inner);
    const int64_t out_line = matrix.targets * inner;
    const int64_t in_line = matrix.sources * inner;
    for (int64_t line = 0; line < outer;) {
      const int64_t count = outer - line < transposed_lines + max_lanes ? outer - line : transposed_lines;
      in_lanes({out + line * out_line, out_line, out_line}, {in + line * in_line, in_line, in_line}, count,
               [&](T* results, const T* values) { resample(results, values, matrix, 1, inner * count); });
      line += count;
    }
  }

  void last_two_axes(T* out, const T* in, int64_t outer, int64_t inner) const {
    const BandedMatrix<T> rows = tables_[tiling_.dims() - 2]->matrix.view();
    const AxisTables<T>& last = *tables_[tiling_.dims() - 1];
    if (last.shuffled) return resampling_kernels<T>().shuffle_planes(out, in, rows, last.shuffles.view(), outer);
    resampling_kernels<T>().resample_planes(out, in, rows, last.matrix.view(), outer, inner);
  }

  void all_axes(T* out, const T* in, int64_t planes, int64_t inner) {
    const int64_t dims = tiling_.dims();
    int64_t sizes[3] = {1, 1, 1};
    for (int64_t axis = 0; axis < dims; ++axis) sizes[axis] = tables_[axis]->matrix.sources();
    for (int64_t step = 0; step < tiling_.order.rank(); ++step) {
      const int64_t last = tiling_.order[step];
      const int64_t first = tiling_.joins_axes && last + 1 == dims ? last - 1 : last;
      int64_t before = planes;
      int64_t within = 1;
      int64_t after = inner;
      for (int64_t axis = first; axis <= last; ++axis) sizes[axis] = tables_[axis]->matrix.targets();
      for (int64_t axis = 0; axis < dims; ++axis) (axis < first ? before : axis > last ? after : within) *= sizes[axis];
      T* to = step + 1 == tiling_.order.rank() ? out : room_for(between_[step], before * within * after);
      first == last ? one_axis(to, in, last, before, after) : last_two_axes(to, in, before, after);
      in = to;
    }
  }

  const Tiling& tiling_;
  int64_t strip_ = -1;
  AxisTables<T> strip_tables_;
  const AxisTables<T>* tables_[3];
  Table<T> between_[2];
  Table<T> transposed_[2];
};

}  // namespace

void CpuBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                          bool adjoint) {
  const int64_t planes = in.split(in.rank() - std::ssize(maps), layout).outer;
  const int64_t inner = in.split(in.rank() - 1, layout).inner;
  with_real_type(out.dtype, [&]<class T>(T) {
    const Tiling tiling(maps, adjoint, planes, inner, kernels<T>().lanes, resampling_kernels<T>().shuffle_planes != nullptr);
    AxisTables<T> whole[3];
    for (int64_t axis = tiling.strips > 1 ? 1 : 0; axis < tiling.dims(); ++axis)
      whole[axis].list(tiling, axis, 0, tiling.targets(axis));
    T* targets = out.data<T>();
    const T* sources = in.data<T>();
    parallel_for(tiling.strips * tiling.groups, tiling.cost, [&](int64_t first, int64_t last) {
      TileResampler<T> resampler(tiling, whole);
      for (int64_t tile = first; tile < last; ++tile) resampler.run(targets, sources, tile);
    });
  });
}

}  // namespace hem::detail::cpu

// Average pooling and resizing, and their adjoints, of (planes, one to three spatial axes, inner). A row-major array has
// N * C planes and an `inner` of 1, and a channels-last one has N planes and C. Along each axis, a target is a weighted
// sum of a run of sources. The work is cut into tiles: a few small planes, or a strip of a large one's first axis. A
// tile goes through all axes in turn, in buffers that stay in cache.
//
// The kernel's vectors run along whatever follows an axis in memory. After the last axis that may be too little, and
// then some lines are transposed, so that each lane holds a line of its own. Tiny planes are transposed whole.

#include <algorithm>
#include <utility>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/resampling_kernels.hpp"
#include "cpu/src/table.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t least_row = 8;          // the fewest elements that are worth a vector
constexpr int64_t transposed_lines = 32;  // that are transposed together

// The start of one of `parts` nearly equal parts of `count`.
int64_t part_start(int64_t count, int64_t parts, int64_t part) {
  return count / parts * part + std::min(part, count % parts);
}

// The rows of an axis's matrix for a range of targets. Its sources are those that these targets read, or all
// of them if it has all targets.
template <class T>
class AxisMatrix {
 public:
  void list(const Resampling& map, bool adjoint, int64_t begin, int64_t end) {
    runs_.resize(end - begin);
    weights_.clear();
    const bool one_weight = map.kind != Resampling::Kind::Linear;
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
  void list_bands(const Resampling& map, bool one_weight, int64_t output) {
    weights_.resize(2 * runs_.size());
    int64_t weight = 0;
    for (SourceRun& run : runs_) {
      const Band band = map.band(output++);
      run = {.first = band.first - first_source_, .count = band.count, .weight = weight};
      weights_[weight++] = static_cast<T>(band.first_weight);
      if (!one_weight) weights_[weight++] = static_cast<T>(band.other_weight);
    }
  }

  // If each band has one weight, the runs share a list of those, and long windows take no more room than short ones.
  void list_readers(const Resampling& map, bool one_weight, int64_t input) {
    bands_.clear();
    for (int64_t output = first_source_; output < map.out; ++output) {
      const Band band = map.band(output);
      if (band.first >= input + targets()) break;
      bands_.push_back(band);
      if (one_weight) weights_.push_back(static_cast<T>(band.first_weight));
    }
    int64_t first = 0;
    int64_t end = 0;
    for (SourceRun& run : runs_) {
      while (end < std::ssize(bands_) && bands_[end].first <= input) ++end;
      while (first < end && bands_[first].first + bands_[first].count <= input) ++first;
      run = {.first = first, .count = end - first, .weight = one_weight ? first : std::ssize(weights_)};
      for (int64_t i = first; !one_weight && i < end; ++i) weights_.push_back(static_cast<T>(bands_[i].weight(input)));
      ++input;
    }
  }

  Table<SourceRun> runs_;
  Table<T> weights_;
  Table<Band> bands_;
  int64_t first_source_ = 0;
  int64_t sources_ = 0;
  int64_t weight_step_ = 0;
};

// The shapes of a resampling, and how it is cut into tiles. A slice is all that lies at one position of the first axis.
struct Tiling {
  Tiling(std::span<const Resampling> all_maps, bool adjoint, int64_t outer, int64_t channels, int64_t lanes)
      : maps(all_maps), adjoint(adjoint), planes(outer), inner(channels) {
    for (; maps.size() > 1 && maps.front().is_identity(); maps = maps.subspan(1)) planes *= maps.front().size;
    for (; maps.size() > 1 && maps.back().is_identity(); maps = maps.first(maps.size() - 1)) inner *= maps.back().size;
    order = resampling_order(maps, adjoint);
    const int64_t last = dims() - 1;
    source_slice = target_slice = inner;
    for (int64_t axis = 1; axis <= last; ++axis) {
      source_slice *= sources(axis);
      target_slice *= targets(axis);
    }
    const int64_t slice = std::max(source_slice, target_slice);
    const int64_t fewer = std::min(sources(0), targets(0));
    const int64_t more = std::max(sources(0), targets(0));

    // Long windows are summed where they lie, since transposing them would cost more than that.
    const bool narrow = inner < std::min(lanes, least_row) && sources(last) / targets(last) < 64;
    const bool tiny = std::min(sources(last), targets(last)) * inner < lanes && more <= 4096 / slice;
    transposes_planes = narrow && planes >= least_row && (dims() == 1 || tiny);
    transposes_lines = narrow && !transposes_planes;

    // A tile has about 8192 elements, but enough slices to be transposed, or to outweigh those that it shares with its
    // neighbours.
    const int64_t most_slices = 8192 / std::max(slice * (transposes_planes ? transposed_lines : 1), least_row);
    const int64_t least_slices = transposes_lines && dims() == 2 ? transposed_lines : targets(0) > sources(0) ? 4 : 1;
    const int64_t cuts = std::min(more / std::max<int64_t>(most_slices, 1), fewer / least_slices);
    strips = transposes_planes && dims() > 1 ? 1 : std::max<int64_t>(cuts, 1);
    // One source can have any number of targets, so the strips must also bound the tables.
    if (dims() == 1) strips = std::max(strips, targets(0) / 4096);
    const int64_t together = transposes_planes ? transposed_lines
                             : strips > 1      ? 1
                                               : std::max(most_slices / more, ceil_div(least_slices, fewer));
    groups = std::max<int64_t>(planes / together, 1);
    cost = planes / groups * ceil_div(more, strips) * slice * dims();
  }

  int64_t dims() const { return std::ssize(maps); }
  int64_t sources(int64_t axis) const { return adjoint ? maps[axis].out : maps[axis].size; }
  int64_t targets(int64_t axis) const { return adjoint ? maps[axis].size : maps[axis].out; }

  std::span<const Resampling> maps;  // without those at either end that change nothing
  bool adjoint;
  int64_t planes;
  int64_t inner;
  Shape order;
  int64_t source_slice;
  int64_t target_slice;
  bool transposes_planes;
  bool transposes_lines;
  int64_t strips;  // in a plane
  int64_t groups;  // of planes
  int64_t cost;    // of a tile
};

// Lines of `length` elements that lie `pitch` apart.
template <class T>
struct Lines {
  T* data;
  int64_t length;
  int64_t pitch;
};

// One thread's tables and buffers.
template <class T>
class TileResampler {
 public:
  explicit TileResampler(const Tiling& tiling) : tiling_(tiling) {
    for (int64_t axis = 1; axis < tiling.dims(); ++axis)
      matrices_[axis].list(tiling.maps[axis], tiling.adjoint, 0, tiling.targets(axis));
  }

  // The tiles of one strip have neighbouring numbers, so that its table serves them all.
  void run(T* out, const T* in, int64_t tile) {
    const Tiling& t = tiling_;
    int64_t strip = tile;
    const int64_t group = unravel(strip, t.groups);
    const int64_t first_target = part_start(t.targets(0), t.strips, strip);
    if (std::exchange(strip_, strip) != strip)
      matrices_[0].list(t.maps[0], t.adjoint, first_target, part_start(t.targets(0), t.strips, strip + 1));
    const int64_t plane = part_start(t.planes, t.groups, group);
    const int64_t planes = part_start(t.planes, t.groups, group + 1) - plane;
    const Lines<T> to{.data = out + (plane * t.targets(0) + first_target) * t.target_slice,
                      .length = matrices_[0].targets() * t.target_slice,
                      .pitch = t.targets(0) * t.target_slice};
    const Lines<const T> from{.data = in + (plane * t.sources(0) + matrices_[0].first_source()) * t.source_slice,
                              .length = matrices_[0].sources() * t.source_slice,
                              .pitch = t.sources(0) * t.source_slice};
    if (!t.transposes_planes) return all_axes(to.data, from.data, planes, t.inner);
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
    const auto resample = resampling_kernels<T>().resample;
    const BandedMatrix<T> matrix = matrices_[axis].view();
    if (!tiling_.transposes_lines || inner >= least_row || outer < least_row)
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

  void all_axes(T* out, const T* in, int64_t planes, int64_t inner) {
    const int64_t dims = tiling_.dims();
    int64_t sizes[3] = {1, 1, 1};
    for (int64_t axis = 0; axis < dims; ++axis) sizes[axis] = matrices_[axis].sources();
    for (int64_t step = 0; step < dims; ++step) {
      const int64_t axis = tiling_.order[step];
      int64_t before = planes;
      int64_t after = inner;
      for (int64_t other = 0; other < dims; ++other) {
        if (other != axis) (other < axis ? before : after) *= sizes[other];
      }
      sizes[axis] = matrices_[axis].targets();
      T* to = step + 1 == dims ? out : room_for(between_[step], before * sizes[axis] * after);
      one_axis(to, in, axis, before, after);
      in = to;
    }
  }

  const Tiling& tiling_;
  int64_t strip_ = -1;
  AxisMatrix<T> matrices_[3];
  Table<T> between_[2];
  Table<T> transposed_[2];
};

}  // namespace

void CpuBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                          bool adjoint) {
  const int64_t planes = in.split(in.rank() - std::ssize(maps), layout).outer;
  const int64_t inner = in.split(in.rank() - 1, layout).inner;
  with_real_type(out.dtype, [&]<class T>(T) {
    const Tiling tiling(maps, adjoint, planes, inner, kernels<T>().lanes);
    T* targets = out.data<T>();
    const T* sources = in.data<T>();
    parallel_for(tiling.strips * tiling.groups, tiling.cost, [&](int64_t first, int64_t last) {
      TileResampler<T> resampler(tiling);
      for (int64_t tile = first; tile < last; ++tile) resampler.run(targets, sources, tile);
    });
  });
}

}  // namespace hem::detail::cpu

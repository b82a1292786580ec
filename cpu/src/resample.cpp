// Average pooling and resizing, and their adjoints, of (planes, one to three spatial axes, inner). A row-major array
// has N * C planes and an `inner` of 1, and a channels-last one has N planes and C. Along each axis, a target is a
// weighted sum of a run of sources. The work is cut into tiles: a few small planes, or a strip of a large one's first
// axis. A tile goes through all axes in turn, in buffers that stay in cache.
//
// The kernels' vectors run along whatever follows an axis in memory. After the last axis that may be too little. Then
// short runs are picked from a line by shuffles, and for longer ones some lines are transposed, so that each lane holds
// a line of its own. Tiny planes are transposed whole. Where runs are short, the last two axes go in one step.
// A few long lines get no tiles and no tables.

#include <algorithm>
#include <utility>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/resample_tables.hpp"
#include "cpu/src/resample_tiling.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

using namespace resampling;

// The start of one of `parts` nearly equal parts of `count`.
int64_t part_start(int64_t count, int64_t parts, int64_t part) {
  return count / parts * part + std::min(part, count % parts);
}

// The tables for a range of one axis's targets. The last axis may also have shuffles.
template <class T>
struct AxisTables {
  void list(const Tiling& tiling, int64_t axis, int64_t begin, int64_t end) {
    matrix.list(tiling.maps[axis], tiling.adjoint, begin, end);
    const int64_t lanes = kernels<T>().lanes;
    shuffled = tiling.lanes == Lanes::Shuffled && axis + 1 == tiling.dims() && matrix.targets() * tiling.inner >= lanes;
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
      return resampling_kernels<T>().shuffle_planes(out, in, {&run, &one, 0, 1, 1}, tables_[axis]->shuffles.view(),
                                                    outer);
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

// Computes a range of the targets of a few lines, straight from the map.
template <class T>
class FewLines {
 public:
  FewLines(T* out, const T* in, const Tiling& tiling)
      : map_(tiling.maps[0]), inner_(tiling.inner), lines_(tiling.planes * inner_) {
    for (int64_t line = 0; line < lines_; ++line) {
      to_[line] = out + line / inner_ * tiling.targets(0) * inner_ + line % inner_;
      from_[line] = in + line / inner_ * tiling.sources(0) * inner_ + line % inner_;
    }
  }

  void forward(int64_t begin, int64_t end) const {
    const bool copies = map_.kind == Resampling::Kind::Nearest;
    for (int64_t output = begin; copies && output < end; ++output) {
      const int64_t input = map_.band(output).first;
      for (int64_t line = 0; line < lines_; ++line) to_[line][output * inner_] = from_[line][input * inner_];
    }
    for (int64_t output = begin; !copies && output < end; ++output) {
      const Band band = map_.band(output);
      const auto other_weight = static_cast<T>(band.other_weight);
      for (int64_t line = 0; line < lines_; ++line) {
        const T* inputs = from_[line] + band.first * inner_;
        T sum = static_cast<T>(band.first_weight) * inputs[0];
        if (band.count > 1) sum += other_weight * inputs[inner_];
        for (int64_t i = 2; i < band.count; ++i) sum += other_weight * inputs[i * inner_];
        to_[line][output * inner_] = sum;
      }
    }
  }

  // Each input adds up its readers in their order, wherever the range is cut.
  void adjoint(int64_t begin, int64_t end) const {
    for (int64_t line = 0; line < lines_; line += inner_)
      std::fill(to_[line] + begin * inner_, to_[line] + end * inner_, T{0});
    const int64_t beyond = map_.first_beyond(end - 1);
    for (int64_t output = map_.first_reader(begin); output < beyond; ++output) {
      const Band band = map_.band(output);
      for (int64_t line = 0; band.first >= begin && line < lines_; ++line)
        to_[line][band.first * inner_] += static_cast<T>(band.first_weight) * from_[line][output * inner_];
      const int64_t others = std::max(band.first + 1, begin);
      const int64_t others_end = std::min(band.first + band.count, end);
      for (int64_t line = 0; others < others_end && line < lines_; ++line) {
        const T share = static_cast<T>(band.other_weight) * from_[line][output * inner_];
        for (int64_t input = others; input < others_end; ++input) to_[line][input * inner_] += share;
      }
    }
  }

 private:
  Resampling map_;
  int64_t inner_;
  int64_t lines_;
  T* to_[least_row] = {};
  const T* from_[least_row] = {};
};

}  // namespace

void CpuBackend::resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                          bool adjoint) {
  const int64_t planes = in.split(in.rank() - std::ssize(maps), layout).outer;
  const int64_t inner = in.split(in.rank() - 1, layout).inner;
  with_real_type(out.dtype, [&]<class T>(T) {
    const Tiling tiling(maps, adjoint, planes, inner, kernels<T>().lanes,
                        resampling_kernels<T>().shuffle_planes != nullptr);
    T* targets = out.data<T>();
    const T* sources = in.data<T>();
    if (tiling.lanes == Lanes::None) {
      return parallel_for(tiling.targets(0), 8 * tiling.planes * tiling.inner, [&](int64_t begin, int64_t end) {
        const FewLines<T> lines(targets, sources, tiling);
        adjoint ? lines.adjoint(begin, end) : lines.forward(begin, end);
      });
    }
    AxisTables<T> whole[3];
    for (int64_t axis = tiling.strips > 1 ? 1 : 0; axis < tiling.dims(); ++axis)
      whole[axis].list(tiling, axis, 0, tiling.targets(axis));
    parallel_for(tiling.strips * tiling.groups, tiling.cost, [&](int64_t first, int64_t last) {
      TileResampler<T> resampler(tiling, whole);
      for (int64_t tile = first; tile < last; ++tile) resampler.run(targets, sources, tile);
    });
  });
}

}  // namespace hem::detail::cpu

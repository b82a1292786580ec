// Padding, and its adjoint, folding, which adds each element of a padded array to the input element that it was read
// from. Both see a dense array as planes of rows of columns, where the columns are the innermost padded axis. This file
// turns each axis's AxisMap into a list of moves (copy, add or fill) and cuts the target into tasks; simd/padding.hpp
// carries them out. Folding assigns each target once and then adds its other sources in a fixed order, so the result
// does not depend on the number of threads.

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/padding_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// Lists the moves along an axis: from the input to the padded array or, if it `folds`, the other way.
class MovePlanner {
 public:
  explicit MovePlanner(bool folds) : folds_(folds) {}

  int64_t source_size(const AxisMap& axis) const { return folds_ ? axis.padded : axis.size; }
  int64_t target_size(const AxisMap& axis) const { return folds_ ? axis.size : axis.padded; }

  // The interior of an axis: consecutive targets that are copied from consecutive sources.
  struct Run {
    int64_t from;
    int64_t to;
    int64_t length;
  };

  // The part of the interior whose targets lie in [begin, end).
  Run run(const AxisMap& axis, int64_t begin, int64_t end) const {
    const int64_t shift = folds_ ? axis.before : 0;
    const int64_t first = std::clamp(axis.interior_begin() - shift, begin, end);
    const int64_t length = std::clamp(axis.interior_end() - shift, first, end) - first;
    return {length == 0 ? 0 : folds_ ? first + axis.before : first - axis.before, first, length};
  }

  // Appends the moves into [begin, end) that are not part of the run.
  void append_edges(const AxisMap& axis, int64_t begin, int64_t end, std::vector<Move>& moves) const {
    const Run inside = run(axis, begin, end);
    const auto assign = [&](int64_t first, int64_t last) {
      for (int64_t to = first; to < last; ++to)
        moves.push_back({.from = folds_ ? -1 : axis.source(to), .to = to, .add = false});
    };
    assign(begin, inside.to);
    assign(inside.to + inside.length, end);
    if (!folds_ || axis.mode == PadMode::Constant) return;
    const auto add = [&](int64_t first, int64_t last) {
      for (int64_t from = first; from < last; ++from) {
        if (const int64_t to = axis.source(from); to >= begin && to < end)
          moves.push_back({.from = from, .to = to, .add = true});
      }
    };
    add(0, axis.interior_begin());
    add(axis.interior_end(), axis.padded);
  }

  // The moves into [begin, end), where several axes are flattened into one.
  std::vector<Move> moves(std::span<const AxisMap> axes, int64_t begin, int64_t end) const {
    std::vector<Move> result;
    const AxisMap& last = axes.back();
    if (axes.size() == 1) {
      const Run inside = run(last, begin, end);
      result.reserve(end - begin);
      // Padding writes its output in order.
      if (!folds_) append_edges(last, begin, inside.to, result);
      for (int64_t i = 0; i < inside.length; ++i)
        result.push_back({.from = inside.from + i, .to = inside.to + i, .add = false});
      append_edges(last, folds_ ? begin : inside.to, end, result);
      return result;
    }
    const int64_t size = target_size(last);
    std::vector<Move> inners;
    std::pair<int64_t, int64_t> listed;
    for (const Move& outer : moves(axes.first(axes.size() - 1), begin / size, ceil_div(end, size))) {
      const int64_t base = outer.to * size;
      const std::pair wanted{std::max<int64_t>(begin - base, 0), std::min(end - base, size)};
      if (std::exchange(listed, wanted) != wanted) inners = moves(axes.last(1), wanted.first, wanted.second);
      for (const Move& inner : inners) {
        const int64_t from = outer.from < 0 || inner.from < 0 ? -1 : outer.from * source_size(last) + inner.from;
        result.push_back({from, base + inner.to, outer.add || inner.add});
      }
    }
    return result;
  }

 private:
  bool folds_;
};

// Converts the moves, in place, from positions along an axis to offsets in memory.
Moves to_offsets(std::vector<Move>& moves, int64_t source_step, int64_t target_step) {
  for (Move& move : moves) move = {move.from < 0 ? -1 : move.from * source_step, move.to * target_step, move.add};
  return {moves.data(), std::ssize(moves)};
}

// Joins evenly spaced rows into strips. The kernel passes over a strip several times, so `most_rows` keeps it within
// the first-level cache.
std::vector<Strip> strips_of(Moves rows, int64_t most_rows) {
  std::vector<Strip> strips;
  for (int64_t index = 0; index < rows.count; ++index) {
    const Move& row = rows.first[index];
    if (index > 0) {
      const Move& previous = rows.first[index - 1];
      Strip& strip = strips.back();
      const Strip longer{.first = strip.first,
                         .count = strip.count + 1,
                         .from_step = row.from - previous.from,
                         .to_step = row.to - previous.to};
      const bool in_step = strip.count == 1 || (longer.from_step == strip.from_step && longer.to_step == strip.to_step);
      if (in_step && strip.count < most_rows && row.add == previous.add && (row.from < 0) == (previous.from < 0)) {
        strip = longer;
        continue;
      }
    }
    strips.push_back({.first = row, .count = 1, .from_step = 0, .to_step = 0});
  }
  return strips;
}

// Plans the moves and calls `kernel` for each task, in parallel. An element is `units` of the kernel's own type: its
// size in bytes for padding, and 1 for folding.
void for_each_task(std::vector<AxisMap> axes, MovePlanner planner, int64_t units, FunctionRef<const RowMoves&> kernel) {
  int64_t width = units;
  if (axes.size() > 1 && axes.back().is_identity()) {
    width *= axes.back().size;
    axes.pop_back();
  }
  while (axes.size() < 3) axes.insert(axes.begin(), AxisMap::identity(1));
  const AxisMap& column_axis = axes.back();
  const std::span<const AxisMap> row_axis(&axes[axes.size() - 2], 1);
  const std::span<const AxisMap> plane_axes(axes.data(), axes.size() - 2);
  const int64_t columns = planner.target_size(column_axis);
  const int64_t rows = planner.target_size(row_axis[0]);
  int64_t planes = 1;
  for (const AxisMap& axis : plane_axes) planes *= planner.target_size(axis);
  const int64_t source_row = planner.source_size(column_axis) * width;
  const int64_t target_row = columns * width;

  const int64_t task_size = units << 16;
  const int64_t strip_size = units << 11;
  constexpr int64_t least_streamed_result = 1 << 23;
  constexpr int64_t least_streamed_run = 256;
  constexpr int64_t most_moves = 1 << 10;
  constexpr int64_t most_columns = 1 << 20;  // bounds the table of edges
  const int64_t task_rows = std::clamp<int64_t>(task_size / target_row, 1, std::min(rows, most_moves));
  const int64_t task_planes = std::clamp<int64_t>(task_size / (rows * target_row), 1, std::min(planes, most_moves));
  const int64_t row_tasks = ceil_div(rows, task_rows);
  for (int64_t column = 0; column < columns; column += most_columns) {
    const int64_t column_end = std::min(column + most_columns, columns);
    const MovePlanner::Run run = planner.run(column_axis, column, column_end);
    std::vector<Move> edge_list;
    planner.append_edges(column_axis, column, column_end, edge_list);
    to_offsets(edge_list, width, width);
    // A pixel of a few channels moves faster as single elements.
    constexpr int64_t few_channels = 3;
    const int64_t edge_width = width <= few_channels * units ? units : width;
    std::vector<Move> edges;
    for (const Move& edge : edge_list) {
      for (int64_t at = 0; at < width; at += edge_width)
        edges.push_back({edge.from < 0 ? -1 : edge.from + at, edge.to + at, edge.add});
    }
    const int64_t column_count = (column_end - column) * width;
    parallel_for(
        ceil_div(planes, task_planes) * row_tasks, task_planes * task_rows * column_count / units,
        [&](int64_t first, int64_t last) {
          for (int64_t task = first; task < last; ++task) {
            const int64_t plane = task / row_tasks * task_planes;
            const int64_t row = task % row_tasks * task_rows;
            std::vector<Move> plane_list = planner.moves(plane_axes, plane, std::min(plane + task_planes, planes));
            std::vector<Move> row_list = planner.moves(row_axis, row, std::min(row + task_rows, rows));
            const std::vector<Strip> strips =
                strips_of(to_offsets(row_list, source_row, target_row), strip_size / column_count);
            kernel({.planes = to_offsets(plane_list, planner.source_size(row_axis[0]) * source_row, rows * target_row),
                    .strips = strips.data(),
                    .strip_count = std::ssize(strips),
                    .edges = {edges.data(), std::ssize(edges)},
                    .width = edge_width,
                    .run = {.from = run.from * width, .to = run.to * width, .add = false},
                    .run_length = run.length * width,
                    .first_column = column * width,
                    .column_count = column_count,
                    .streams = planes * rows * target_row >= least_streamed_result * units &&
                               run.length * width >= least_streamed_run * units});
          }
        });
  }
}

}  // namespace

void CpuBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    std::array<Bits, max_lanes * sizeof(float) / sizeof(Bits)> fill{};
    fill.fill(bits_of<Bits>(map.fill, out.dtype));
    for_each_task(map.merged(layout), MovePlanner(/*folds=*/false), sizeof(Bits), [&](const RowMoves& moves) {
      kernel_set().padding.pad(out.data<std::uint8_t>(), in.data<std::uint8_t>(), moves,
                               reinterpret_cast<const std::uint8_t*>(fill.data()));
    });
  });
}

void CpuBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_task(map.merged(layout), MovePlanner(/*folds=*/true), 1,
                  [&](const RowMoves& moves) { padding_kernels<T>().fold(out.data<T>(), padded.data<T>(), moves); });
  });
}

}  // namespace hem::detail::cpu

#include "cpu/src/pad_plan.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace hem::detail::cpu {
namespace {

// Padded positions that read evenly spaced inputs: `input`, `input + slope` and so on, for a slope of 1, 0 or -1. A
// negative `input` stands for the fill value.
struct Stretch {
  int64_t position;
  int64_t count;
  int64_t input;
  int64_t slope;
};

// Cuts a part of one border into stretches.
template <class Visit>
void for_each_stretch(const AxisMap& map, Interval border, const Visit& visit) {
  const bool is_flat = map.mode == PadMode::Constant || map.mode == PadMode::Replicate;
  for (int64_t position = border.begin; position < border.end;) {
    Stretch stretch{.position = position, .count = border.end - position, .input = map.source(position), .slope = 0};
    if (!is_flat) {
      // It goes on to an end of the input, where the mode turns round or starts again.
      const int64_t place = stretch.input - map.start;
      const int64_t step = map.source(position + 1) - stretch.input;
      stretch.slope = step == -1 ? -1 : 1;
      stretch.count = std::min(stretch.count, step == 1 ? map.length - place : step == -1 ? place + 1 : 1);
    }
    visit(stretch);
    position += stretch.count;
  }
}

// The part of a stretch that reads the given inputs.
Stretch reading(const Stretch& stretch, Interval inputs) {
  const int64_t low = inputs.begin - stretch.input;
  const int64_t high = inputs.end - stretch.input;
  const Interval steps = stretch.slope == 1    ? Interval{low, high}
                         : stretch.slope == -1 ? Interval{1 - high, 1 - low}
                                               : Interval{0, low <= 0 && high > 0 ? stretch.count : 0};
  const Interval kept = steps.within({0, stretch.count});
  return {stretch.position + kept.begin, kept.size(), stretch.input + kept.begin * stretch.slope, stretch.slope};
}

// What padding does with a stretch.
Segment segment_of(const Stretch& stretch, int64_t width) {
  Segment segment{.action = stretch.input < 0 ? Action::Fill : Action::Copy,
                  .from = stretch.input * width,
                  .to = stretch.position * width,
                  .length = stretch.count * width};
  if (stretch.input < 0 || stretch.slope == 1) return segment;
  segment.length = width;
  segment.count = stretch.count;
  segment.from_step = stretch.slope * width;
  segment.to_step = width;
  return segment;
}

Segment adjoint_of(const Segment& copy) {
  return {Action::Add, copy.to, copy.from, copy.length, copy.count, copy.to_step, copy.from_step};
}

SourceTable empty_table(int64_t entries) {
  SourceTable table{
      .targets = std::vector<int64_t>(entries), .starts = std::vector<int64_t>(entries + 1), .sources = {}};
  table.sources.reserve(2 * entries);
  return table;
}

SourceTable sources_along(const DirectedAxis& axis, Lines lines, Interval entries) {
  SourceTable table = empty_table(entries.size());
  std::vector<int64_t>& sources = table.sources;
  const Interval plain = axis.plain();
  for (int64_t entry = 0; entry < entries.size(); ++entry) {
    const int64_t target = table.targets[entry] = lines.first + (entries.begin + entry) * lines.step;
    if (target >= plain.begin && target < plain.end) {
      sources.push_back(target + axis.shift());
    } else if (axis.folds) {
      // The two series have the same step, so they ascend in turns.
      const Readers readers = axis.map.readers(target);
      const bool has_second = readers.second_count > 0;
      const int64_t low = has_second ? std::min(readers.first, readers.second) : readers.first;
      const int64_t high = std::max(readers.first, readers.second);
      for (int64_t n = 0; n < readers.count(); ++n)
        sources.push_back(has_second ? (n % 2 == 0 ? low : high) + n / 2 * readers.step : readers[n]);
    } else if (const int64_t source = axis.map.source(target); source >= 0) {
      sources.push_back(source);
    }
    table.starts[entry + 1] = std::ssize(sources);
  }
  return table;
}

}  // namespace

Interval Interval::within(Interval bounds) const {
  const int64_t first = std::clamp(begin, bounds.begin, bounds.end);
  return {first, std::clamp(end, first, bounds.end)};
}

Interval DirectedAxis::plain() const {
  const Interval interior{map.interior_begin(), map.interior_end()};
  if (!folds) return interior;
  // A border folds onto no more than its own length, and one more for Reflect, at an end of the input.
  const int64_t border = std::max(interior.begin, map.padded - interior.end);
  const int64_t reach = map.mode == PadMode::Constant ? 0 : map.mode == PadMode::Replicate ? 1 : border + 1;
  if (map.length <= 2 * reach) return {};
  return Interval{interior.begin - map.before, interior.end - map.before}.within(
      {map.start + reach, map.start + map.length - reach});
}

bool DirectedAxis::operator==(const DirectedAxis& other) const {
  const auto fields = [](const AxisMap& of) {
    return std::tie(of.size, of.padded, of.before, of.start, of.length, of.mode);
  };
  return folds == other.folds && fields(map) == fields(other.map);
}

int64_t source_size(DirectedAxes axes) {
  int64_t size = 1;
  for (const DirectedAxis& axis : axes) size *= axis.source_size();
  return size;
}

int64_t target_size(DirectedAxes axes) {
  int64_t size = 1;
  for (const DirectedAxis& axis : axes) size *= axis.target_size();
  return size;
}

// A target's sources are all pairs of its sources along the last axis and along the others.
SourceTable sources_of(DirectedAxes axes, Lines lines, Interval entries) {
  const DirectedAxis& last = axes.back();
  if (axes.size() == 1) return sources_along(last, lines, entries);
  const Interval planes{entries.begin / lines.count, ceil_div(entries.end, lines.count)};
  const SourceTable outer = sources_of(axes.first(axes.size() - 1), planes);
  SourceTable table = empty_table(entries.size());
  SourceTable inner;
  Interval listed;
  const int64_t source_step = last.source_size();
  const int64_t target_step = last.target_size();
  for (int64_t plane = planes.begin, entry = 0; plane < planes.end; ++plane) {
    const int64_t skipped = plane * lines.count;
    const Interval wanted = Interval{entries.begin - skipped, entries.end - skipped}.within({0, lines.count});
    if (std::exchange(listed, wanted) != wanted) inner = sources_along(last, lines, wanted);
    const std::span<const int64_t> source_planes = outer[plane - planes.begin];
    table.sources.resize(table.starts[entry] + source_planes.size() * inner.sources.size());
    int64_t* next = table.sources.data() + table.starts[entry];
    for (int64_t line = 0; line < wanted.size(); ++line) {
      for (const int64_t source_plane : source_planes) {
        for (const int64_t source : inner[line]) *next++ = source_plane * source_step + source;
      }
      table.targets[entry] = plane * target_step + inner.targets[line];
      table.starts[++entry] = next - table.sources.data();
    }
  }
  return table;
}

SourceTable sources_of(DirectedAxes axes, Interval targets) {
  return sources_of(axes, Lines::in({0, axes.back().target_size()}), targets);
}

Segment copy_of(Interval targets, int64_t shift, int64_t width, bool may_stream) {
  constexpr int64_t least_streamed_bytes = 1 << 10;
  const int64_t length = targets.size() * width;
  return {.action = may_stream && length >= least_streamed_bytes ? Action::Stream : Action::Copy,
          .from = (targets.begin + shift) * width,
          .to = targets.begin * width,
          .length = length};
}

void for_each_segment(const DirectedAxis& axis, Interval targets, int64_t width, bool may_stream,
                      FunctionRef<const Segment&> visit) {
  const AxisMap& map = axis.map;
  const auto emit = [&](const Segment& segment) {
    if (segment.count > 0 && segment.length > 0) visit(segment);
  };
  const Interval left{0, map.interior_begin()};
  const Interval right{map.interior_end(), map.padded};
  if (!axis.folds) {
    const auto copy = [&](const Stretch& stretch) { emit(segment_of(stretch, width)); };
    for_each_stretch(map, left.within(targets), copy);
    emit(copy_of(axis.plain().within(targets), axis.shift(), width, may_stream));
    for_each_stretch(map, right.within(targets), copy);
    return;
  }
  // What was cropped starts from zero. What the borders add to must stay in the cache.
  const Interval interior = Interval{left.end - map.before, right.begin - map.before}.within(targets);
  const Interval streamed = may_stream ? axis.plain().within(interior) : interior;
  const auto clear = [&](Interval part) { emit({Action::Fill, 0, part.begin * width, part.size() * width}); };
  clear({targets.begin, interior.begin});
  emit(copy_of({interior.begin, streamed.begin}, axis.shift(), width, false));
  emit(copy_of(streamed, axis.shift(), width, may_stream));
  emit(copy_of({streamed.end, interior.end}, axis.shift(), width, false));
  clear({interior.end, targets.end});
  const auto add = [&](const Stretch& stretch) { emit(adjoint_of(segment_of(reading(stretch, targets), width))); };
  for_each_stretch(map, left, add);
  for_each_stretch(map, right, add);
}

}  // namespace hem::detail::cpu

#include "cpu/src/pad_program.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace hem::detail::cpu {

std::shared_ptr<const CompiledRow> CompiledRow::of(RowSpec spec) {
  // A static object's destructor may still pad after the main thread's rows have gone.
  static thread_local bool ended = false;
  if (ended) return std::make_shared<const CompiledRow>(std::move(spec));
  static thread_local struct Kept {
    std::array<std::shared_ptr<const CompiledRow>, 32> rows;
    std::size_t replaced = 0;
    ~Kept() { ended = true; }
  } kept;
  for (const auto& row : kept.rows) {
    if (row && row->spec_ == spec) return row;
  }
  return kept.rows[kept.replaced++ % kept.rows.size()] = std::make_shared<const CompiledRow>(std::move(spec));
}

CompiledRow::CompiledRow(RowSpec spec) : spec_(std::move(spec)), lanes_(spec_.vector_bytes / spec_.element_bytes) {
  const DirectedAxis& first = spec_.axes.front();
  const DirectedAxes others = DirectedAxes(spec_.axes).subspan(1);
  const int64_t size = target_size(spec_.axes);
  const int64_t channels = target_size(others);
  const Interval plain = first.plain();
  // Whole vectors cover both ends, and the run is what they leave of the plain part.
  const Interval run{round_up(plain.begin * channels, lanes_), size - round_up(size - plain.end * channels, lanes_)};
  constexpr int64_t least_run_vectors = 8;
  if (run.size() < least_run_vectors * lanes_ ||
      !std::ranges::all_of(others, &AxisMap::is_identity, &DirectedAxis::map)) {
    cover({0, size});
    return;
  }
  cover({0, run.begin});
  run_ = copy_of(run, first.shift() * channels, spec_.element_bytes, spec_.may_stream);
  cover({run.end, size});
}

// The last vector overlaps the one before it.
void CompiledRow::cover(Interval targets) {
  if (targets.size() == 0) return;
  const SourceTable table = sources_of(spec_.axes, targets);
  for (int64_t next = 0; next < targets.size(); next += lanes_)
    add_vector(table, std::min(next, targets.size() - lanes_));
}

// Each shuffle loads at the lowest source that is still wanted, and gives every lane its next source if that is in
// reach. So a lane meets its sources in ascending order.
void CompiledRow::add_vector(const SourceTable& table, int64_t first_entry) {
  const auto offset = [&](int64_t elements) { return static_cast<std::uint16_t>(elements * spec_.element_bytes); };
  const int64_t end = source_size(spec_.axes);
  const int64_t parts = spec_.element_bytes / shuffled_lane_bytes(spec_.vector_bytes);
  const int64_t* starts = &table.starts[first_entry];
  std::array<int64_t, max_lanes> next{};
  std::copy_n(starts, lanes_, next.begin());
  const auto wanted = [&](int64_t lane) { return next[lane] < starts[lane + 1] ? table.sources[next[lane]] : end; };
  int64_t lowest = end;
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    lowest = std::min(lowest, wanted(lane));
    fills_ = fills_ || wanted(lane) == end;
  }
  const std::size_t first = shuffles_.size();
  do {
    const int64_t from = std::min(std::exchange(lowest, end), end - lanes_);
    Shuffle& shuffle = shuffles_.emplace_back();
    shuffle.from = offset(from);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const int64_t pick = wanted(lane) - from;
      const bool takes = pick < lanes_;
      for (int64_t part = 0; part < parts; ++part)
        shuffle.picks[lane * parts + part] = static_cast<std::int8_t>(takes ? pick * parts + part : -1);
      next[lane] += takes ? 1 : 0;
      lowest = std::min(lowest, wanted(lane));
    }
  } while (lowest < end);
  const int64_t to = table.targets[first_entry];
  shuffles_[first].to = offset(to);
  shuffles_[first].near = offset(to * end / target_size(spec_.axes));
  shuffles_[first].further_shuffles = static_cast<std::uint16_t>(shuffles_.size() - first - 1);
}

}  // namespace hem::detail::cpu

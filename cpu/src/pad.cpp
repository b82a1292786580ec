// Padding, and its adjoint, folding, which adds each element of a padded array to the input element that it was read
// from. Both see a dense array as volumes of lines. The outermost axis counts the volumes if it is not padded, and a
// line is the innermost padded axis with all that follows it. A table names the source lines of each target line, and
// all lines are made from their sources in the same way:
//
// - A long line, or one with long borders, is cut into segments, which copy, mirror, repeat, fill or add.
// - For a short one, the index map is compiled into a program of vector shuffles. So that vectors are full, the line
//   takes in further axes while it stays short enough, and then neighbouring lines are joined into bands.
//
// The kernels call what they make, a line or a band, a row. The choice depends on the shapes alone, and each sum has a
// fixed order, so the number of threads changes no bit.

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/pad_program.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t cache_line_bytes = 64;

// One call of padding or folding.
class Transfer {
 public:
  Transfer(const Array& out, const Array& in, const std::vector<AxisMap>& maps, bool folds, const RowKernels& kernels,
           const std::uint8_t* fill)
      : out_(out.data<std::uint8_t>()),
        in_(in.data<std::uint8_t>()),
        fill_(fill),
        kernels_(kernels),
        element_bytes_(element_size(out.dtype)) {
    axes_.reserve(maps.size() + 1);
    if (maps.size() == 1 || !maps.front().is_identity()) axes_.push_back({AxisMap::identity(1), folds});
    for (const AxisMap& map : maps) axes_.push_back({map, folds});
    line_start_ = axes_.size() - (axes_.size() > 2 && maps.back().is_identity() ? 2 : 1);
    constexpr int64_t least_streamed_result = 1 << 25;
    may_stream_ = target_size(axes_) * element_bytes_ >= least_streamed_result;
  }

  void run() {
    if (!suits_shuffles()) return by_segments(all_lines());
    lengthen_line();
    // Only lines that are plain along their axis can share a program.
    const Interval plain = line_axis().plain();
    const int64_t band = band_size(plain.size());
    if (band == 1 || vector_bytes(band) < narrowest_shuffle) return by_single_lines(all_lines());
    const Lines bands{plain.begin, plain.size() / band, band};
    by_single_lines(Lines::in({0, plain.begin}));
    by_shuffles(bands);
    by_single_lines(Lines::in({plain.begin + bands.count * band, line_axis().target_size()}));
  }

 private:
  DirectedAxes line() const { return DirectedAxes(axes_).subspan(line_start_); }
  // The axis that leads from one line to the next.
  const DirectedAxis& line_axis() const { return axes_[line_start_ - 1]; }
  Lines all_lines() const { return Lines::in({0, line_axis().target_size()}); }
  // The number of elements that move as one along a line's first axis.
  int64_t channels() const { return target_size(line().subspan(1)); }
  static int64_t shorter_side(DirectedAxes axes) { return std::min(source_size(axes), target_size(axes)); }
  static int64_t longer_side(DirectedAxes axes) { return std::max(source_size(axes), target_size(axes)); }

  // The longest row that is worth compiling, in elements. A program must serve many rows to repay that.
  int64_t affordable_row() const {
    constexpr int64_t least_rows = 64;
    return std::min(longest_shuffled_row / element_bytes_, longer_side(axes_) / least_rows);
  }

  // Only a line's borders are compiled. Segments do as well on long borders if each pixel fills a cache line.
  bool suits_shuffles() const {
    constexpr int64_t long_borders = 256;
    const int64_t borders = longer_side(line()) - line().front().plain().size() * channels();
    return kernel_set().padding.widest_shuffle > 0 && longer_side(line()) * element_bytes_ <= longest_shuffled_row &&
           borders <= affordable_row() && (borders <= long_borders || channels() * element_bytes_ < cache_line_bytes);
  }

  // A line that is shorter than any vector is left to segments, which need it to have one padded axis.
  void lengthen_line() {
    for (std::size_t axis = line_start_ - 1; axis > 0; --axis) {
      const DirectedAxes longer = DirectedAxes(axes_).subspan(axis);
      if (longer_side(longer) > affordable_row()) return;
      if (shorter_side(longer) * element_bytes_ >= narrowest_shuffle) line_start_ = axis;
    }
  }

  // The widest vector that fits in a band of lines. Those of bytes and halves are always the narrowest.
  int64_t vector_bytes(int64_t band) const {
    const int64_t widest = element_bytes_ < 4 ? narrowest_shuffle : kernel_set().padding.widest_shuffle;
    const auto fitting = std::bit_floor(static_cast<std::uint64_t>(band * shorter_side(line()) * element_bytes_));
    return std::min(widest, static_cast<int64_t>(fitting));
  }

  // How many of some plain lines to join into a row. Joined volumes are at best a whole number of cache lines, so that
  // all stores are aligned. Inside a volume, bands take a pass of their own, which only the shortest lines repay, and
  // it matters more that few lines are left over.
  int64_t band_size(int64_t lines) const {
    constexpr int64_t long_row = 1 << 10;
    const int64_t line_bytes = target_size(line()) * element_bytes_;
    const int64_t most = std::min(affordable_row() / longer_side(line()), lines);
    if (most <= 1 || line_bytes >= long_row) return 1;
    if (line_start_ > 1) return line_bytes < long_row / 4 ? lines / ceil_div(lines, most) : 1;
    const int64_t enough = ceil_div(long_row, line_bytes);
    const int64_t aligned = round_up(enough, cache_line_bytes / std::gcd(cache_line_bytes, line_bytes));
    return aligned <= most ? aligned : std::min(enough, most);
  }

  // Calls `body(rows, count)` for tables of the rows that begin at the given lines. Several keep each one small.
  template <class Body>
  void for_each_table(Lines lines, const Body& body) const {
    if (lines.count == 0) return;
    const DirectedAxes between = DirectedAxes(axes_).subspan(1, line_start_ - 1);
    const auto bytes = [&](int64_t (*size)(DirectedAxes)) {
      const int64_t of_line = size(line()) * element_bytes_;
      return TargetRows::Bytes{of_line, lines.step * of_line, (between.empty() ? lines.step : size(between)) * of_line};
    };
    const auto rows = [&](const int64_t* targets, const int64_t* starts, const int64_t* sources, int64_t count) {
      return TargetRows{out_, in_, fill_, targets, starts, sources, count, bytes(source_size), bytes(target_size)};
    };
    if (between.empty()) {
      // The lines are the volumes.
      const std::array<int64_t, 2> starts{0, 1};
      return body(rows(&lines.first, starts.data(), &lines.first, 1), lines.count);
    }
    constexpr int64_t most_rows = 1 << 14;
    const int64_t entries = target_size(between.first(between.size() - 1)) * lines.count;
    for (int64_t first = 0; first < entries; first += most_rows) {
      const int64_t count = std::min(most_rows, entries - first);
      const SourceTable table = sources_of(between, lines, {first, first + count});
      body(rows(table.targets.data(), table.starts.data(), table.sources.data(), count),
           axes_.front().map.size * count);
    }
  }

  void by_single_lines(Lines lines) const {
    if (vector_bytes(1) >= narrowest_shuffle) return by_shuffles(lines);
    by_segments(lines);
  }

  // A task is one piece of one line. Wide amounts give very many segments, so they are listed a few at a time.
  void by_segments(Lines lines) const {
    constexpr int64_t piece_elements = 1 << 15;
    const DirectedAxis& axis = line().front();
    const int64_t piece = std::min(ceil_div(piece_elements, channels()), axis.target_size());
    const int64_t pieces = ceil_div(axis.target_size(), piece);
    for_each_table(lines, [&](const TargetRows& rows, int64_t count) {
      parallel_for(pieces * count, longer_side(line()) / pieces, [&](int64_t first, int64_t last) {
        for (int64_t index = first / count; index * count < last; ++index) {
          const Interval mine = Interval{first - index * count, last - index * count}.within({0, count});
          std::array<Segment, 32> segments;
          int64_t listed = 0;
          const auto flush = [&] {
            kernels_.by_segments(rows, mine.begin, mine.end, segments.data(), std::exchange(listed, 0));
          };
          const Interval targets{index * piece, std::min((index + 1) * piece, axis.target_size())};
          for_each_segment(axis, targets, channels() * element_bytes_, may_stream_, [&](const Segment& segment) {
            if (listed == std::ssize(segments)) flush();
            segments[listed++] = segment;
          });
          flush();
        }
      });
    });
  }

  // A row is the band of lines from each of `lines` up to the next. A task is a group of rows.
  void by_shuffles(Lines lines) const {
    if (lines.count == 0) return;
    RowSpec spec{{line().begin(), line().end()}, element_bytes_, vector_bytes(lines.step), may_stream_};
    if (lines.step > 1) spec.axes.insert(spec.axes.begin(), {AxisMap::identity(lines.step), line_axis().folds});
    const auto compiled = CompiledRow::of(std::move(spec));
    const RowProgram program = compiled->program();
    for_each_table(lines, [&](const TargetRows& rows, int64_t count) {
      parallel_for(ceil_div(count, row_group), row_group * lines.step * longer_side(line()),
                   [&](int64_t first, int64_t last) {
                     kernels_.by_shuffles(rows, first * row_group, std::min(last * row_group, count), program);
                   });
    });
  }

  std::uint8_t* out_;
  const std::uint8_t* in_;
  const std::uint8_t* fill_;
  const RowKernels& kernels_;
  int64_t element_bytes_;
  std::vector<DirectedAxis> axes_;  // the first counts the volumes
  std::size_t line_start_;          // the first of a line's axes
  bool may_stream_;                 // the result is too large for the cache
};

void transfer(const Array& out, const Array& in, const Shape& layout, const PadMap& map, bool folds,
              const RowKernels& kernels, const void* fill) {
  try {
    Transfer(out, in, map.merged(layout), folds, kernels, static_cast<const std::uint8_t*>(fill)).run();
  } catch (const std::bad_alloc&) {
    fail("pad: out of memory for the index tables from shape ", in.shape, " to ", out.shape);
  }
}

}  // namespace

void CpuBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    std::array<Bits, max_lanes * sizeof(float) / sizeof(Bits)> fill{};
    fill.fill(bits_of<Bits>(map.fill, out.dtype));
    transfer(out, in, layout, map, /*folds=*/false, kernel_set().padding.pad, fill.data());
  });
}

void CpuBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  with_real_type(out.dtype, [&]<class T>(T) {
    const PaddingKernels& kernels = kernel_set().padding;
    const std::array<float, max_lanes> zeros{};
    transfer(out, padded, layout, map, /*folds=*/true,
             std::is_same_v<T, float> ? kernels.fold_float32 : kernels.fold_float64, zeros.data());
  });
}

}  // namespace hem::detail::cpu

#pragma once

// A line is the elements that an op treats together, such as the terms of one sum or the scores of one sample. This
// header shares the lines of an array among the threads of a launch, so that any shape fills the GPU and neighbouring
// threads read neighbouring quads.

#include "cuda/src/occupancy.hpp"
#include "cuda/src/quad.hpp"
#include "framework/src/array.hpp"

namespace hem::detail::cuda {

// The lines along the middle axis of a dense (outer, length, inner) array. They are numbered as (outer, inner). If
// `inner` is 1, there may be several such arrays end to end, and a line has a run in each.
struct Lines {
  AxisSplit axes;
  int64_t runs = 1;

  HEM_PORTABLE int64_t count() const { return axes.outer * axes.inner; }
  HEM_PORTABLE int64_t length() const { return runs * axes.length; }
  // In the first run.
  HEM_PORTABLE int64_t element(int64_t line, int64_t place) const {
    const int64_t column = unravel(line, axes.inner);
    return (line * axes.length + place) * axes.inner + column;
  }
};

// A quad of the array: its first element, that one's place in its run, and how many it has.
struct Piece {
  int64_t at;
  int64_t place;
  int count;
};

// A team of threads shares a band of `Width` lines, piece by piece. A block's teams take one tile of neighbouring
// bands. If the tiles are too few for the GPU, each is split among several blocks.
template <int Width>
struct LineGrid {
  static_assert(Width == 1 || Width == vec_width, "a quad lies along one line, or across four");

  // What one thread works on.
  struct Seat {
    int64_t band;
    int64_t first_line;
    int64_t first_element;
    int lines;  // 0 past the last band
    int member;
  };

  explicit LineGrid(const Lines& lines, int64_t most_blocks = filling_blocks)
      : lines(lines),
        row_quads(quads_in(Width == 1 ? lines.axes.length : lines.axes.inner)),
        bands(Width == 1 ? lines.axes.outer : lines.axes.outer * row_quads),
        pieces(Width == 1 ? lines.runs * row_quads : lines.axes.length),
        teams(choose_teams()),
        tiles(ceil_div(bands, teams.count())),
        splits(choose_splits(most_blocks)) {}

  // For a pass that keeps no partial sums, and so loses nothing by more blocks.
  LineGrid finer() const { return LineGrid(lines, INT32_MAX); }

  HEM_PORTABLE int64_t blocks() const { return tiles * splits; }
  HEM_PORTABLE int64_t tile(int64_t block) const { return unravel(block, tiles); }
  HEM_PORTABLE int64_t split(int64_t block) const {
    unravel(block, tiles);
    return block;
  }

  HEM_PORTABLE Seat seat(int64_t tile, int thread) const {
    const int64_t band = tile * teams.count() + teams.team(thread);
    int64_t outer = band;
    const int64_t column = Width == 1 ? 0 : unravel(outer, row_quads) * vec_width;
    return {.band = band,
            .first_line = outer * lines.axes.inner + column,
            .first_element = outer * lines.axes.length * lines.axes.inner + column,
            .lines = band < bands ? quad_count(column, lines.axes.inner) : 0,
            .member = teams.member(thread)};
  }

  // Calls `use(piece, load(piece))` for each of a thread's pieces. They go in pairs, to keep more loads in flight.
  template <class Load, class Use>
  HEM_DEVICE void for_each_piece(const Seat& seat, int64_t split, const Load& load, const Use& use) const {
    const int64_t stride = splits * teams.size;
    for (int64_t number = split * teams.size + seat.member; number < pieces; number += 2 * stride) {
      const bool has_second = number + stride < pieces;
      const Piece first = piece(seat, number);
      const Piece second = piece(seat, number + stride);
      const auto first_values = load(first);
      std::remove_const_t<decltype(first_values)> second_values{};
      if (has_second) second_values = load(second);
      use(first, first_values);
      if (has_second) use(second, second_values);
    }
  }

  Lines lines;
  int64_t row_quads;  // along the fastest axis
  int64_t bands;
  int64_t pieces;  // of a band
  Teams teams;
  int64_t tiles;
  int64_t splits;

 private:
  static constexpr int quads_in_cache_line = 8;
  static constexpr int pieces_per_thread = 8;  // where there is work to spare

  Teams choose_teams() const {
    const int spacing = Width == 1 ? 1 : power_of_two_for(row_quads, quads_in_cache_line);
    const int64_t to_coalesce = lesser<int64_t>(pieces, quads_in_cache_line / spacing);
    const int64_t to_fill = ceil_div(pieces, items_per_thread(bands * pieces, pieces_per_thread));
    return {.size = power_of_two_for(greater(to_coalesce, to_fill), static_cast<int>(block_size) / spacing),
            .spacing = spacing};
  }

  int64_t choose_splits(int64_t most_blocks) const {
    constexpr int64_t most_unsplit_rounds = 4;  // which take less time than the meeting of several blocks
    const int64_t rounds = ceil_div(pieces, teams.size);
    if (rounds <= most_unsplit_rounds) return 1;
    const int64_t with_work_to_spare = lesser(rounds / pieces_per_thread, most_blocks / tiles);
    return lesser(greater(with_work_to_spare, ceil_div(multiprocessors, tiles)), rounds);
  }

  HEM_PORTABLE Piece piece(const Seat& seat, int64_t number) const {
    const AxisSplit& axes = lines.axes;
    if constexpr (Width == 1) {
      const int64_t place = (lines.runs == 1 ? number : unravel(number, row_quads)) * vec_width;
      const int64_t run = lines.runs == 1 ? 0 : number * axes.outer * axes.length;
      return {.at = seat.first_element + run + place, .place = place, .count = quad_count(place, axes.length)};
    } else {
      return {.at = seat.first_element + number * axes.inner, .place = number, .count = seat.lines};
    }
  }
};

// For ops that give each thread a few whole lines where they can: whether that would leave a GPU idle for long.
inline bool has_few_long_lines(int64_t lines, int64_t length) {
  constexpr int64_t long_line = 64;
  return length >= long_line && quads_in(lines) < multiprocessors * block_size;
}

using GridAlong = LineGrid<1>;
using GridAcross = LineGrid<vec_width>;

// Calls `body` with the grid whose quads are adjacent in memory.
template <class Body>
void with_grid(const Lines& lines, const Body& body) {
  if (lines.axes.inner == 1) return body(GridAlong(lines));
  body(GridAcross(lines));
}

}  // namespace hem::detail::cuda

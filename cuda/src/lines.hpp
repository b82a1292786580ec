#pragma once

// Every reduction, softmax, loss and norm is made of two passes over lines: a Sum, a Map, or one and then the other.
// Each is a struct of device functions, and both kinds have these two:
//   prepare(line)  reads what is the same for a whole line, its context
//   load(piece)    reads the values of a quad of elements
// A Sum, which may also seek an extreme, joins a State from each element:
//   term(context, values, lane, place), start(), merge(a, b), and finish(line, state), which stores the result
// A Map writes to the array `out`, which is dense like the lines:
//   result(context, values, lane, place)

#include "cuda/src/line_grid.hpp"

namespace hem::detail::cuda {

// A value for each line of a band.
template <class T, int Width>
struct PerLine {
  template <class Formula>
  HEM_DEVICE static PerLine from(const Formula& formula) {
    PerLine values;
    HEM_UNROLL
    for (int line = 0; line < Width; ++line) values.of[line] = formula(line);
    return values;
  }

  // For the element in that lane of a piece.
  HEM_DEVICE T& operator[](int lane) { return of[lane % Width]; }
  HEM_DEVICE const T& operator[](int lane) const { return of[lane % Width]; }

  T of[Width];
};

// Calls `use(piece, contexts, values)` for each of a thread's pieces.
template <int Width, class Pass, class Use>
HEM_DEVICE void read_pieces(const LineGrid<Width>& grid, const typename LineGrid<Width>::Seat& seat, int64_t split,
                            const Pass& pass, const Use& use) {
  if (seat.lines == 0) return;
  const auto contexts = PerLine<decltype(pass.prepare(0)), Width>::from(
      [&](int line) { return pass.prepare(seat.first_line + lesser(line, seat.lines - 1)); });
  grid.for_each_piece(
      seat, split, [&](const Piece& piece) { return pass.load(piece); },
      [&](const Piece& piece, const auto& values) { use(piece, contexts, values); });
}

template <int Width>
HEM_DEVICE int64_t place_of(const Piece& piece, int lane) {
  return Width == 1 ? piece.place + lane : piece.place;
}

template <int Width, class Sum>
struct SumKernel {
  using States = PerLine<typename Sum::State, Width>;

  // Memory for `partial`, which has the states of each band in each split.
  static Array workspace(const Gpu& gpu, const LineGrid<Width>& grid) {
    if (grid.splits == 1) return {};
    return Array::empty({grid.splits * grid.bands * int64_t{sizeof(States)}}, DType::UInt8, gpu.device());
  }

  // Says whether this block has finished its tile. Its groups for `is_last_of` are below `filling_blocks`.
  HEM_DEVICE bool operator()(const Block& block) const {
    const int64_t tile = grid.tile(block.index());
    const int64_t split = grid.split(block.index());
    const auto start = [&] { return States::from([&](int) { return sum.start(); }); };
    const auto merge = [&](const States& a, const States& b) {
      return States::from([&](int line) { return sum.merge(a[line], b[line]); });
    };
    PerThread<typename LineGrid<Width>::Seat> seats;
    PerThread<States> states;
    block.step([&](int thread) {
      seats[thread] = grid.seat(tile, thread);
      States& own = states[thread] = start();
      read_pieces(grid, seats[thread], split, sum, [&](const Piece& piece, const auto& contexts, const auto& values) {
        HEM_UNROLL
        for (int lane = 0; lane < vec_width; ++lane) {
          if (lane < piece.count)
            own[lane] = sum.merge(own[lane], sum.term(contexts[lane], values, lane, place_of<Width>(piece, lane)));
        }
      });
    });
    block.join(states, grid.teams, merge);

    if (grid.splits > 1) {
      block.step([&](int thread) {
        const auto& seat = seats[thread];
        if (seat.lines > 0 && seat.member == 0) partial[split * grid.bands + seat.band] = states[thread];
      });
      if (!block.is_last_of(grid.splits, tile)) return false;
      block.step([&](int thread) {
        const auto& seat = seats[thread];
        States& own = states[thread] = start();
        for (int64_t other = seat.member; seat.lines > 0 && other < grid.splits; other += grid.teams.size)
          own = merge(own, partial[other * grid.bands + seat.band]);
      });
      block.join(states, grid.teams, merge);
    }

    block.step([&](int thread) {
      const auto& seat = seats[thread];
      HEM_UNROLL
      for (int line = 0; line < Width; ++line) {
        if (seat.member == 0 && line < seat.lines) sum.finish(seat.first_line + line, states[thread][line]);
      }
    });
    return true;
  }

  LineGrid<Width> grid;
  Sum sum;
  States* partial;
};

template <int Width, class Map>
struct MapLinesKernel {
  HEM_DEVICE void operator()(const Block& block) const { run(block, block.index()); }

  // Does the share of the grid's block with that index.
  HEM_DEVICE void run(const Block& block, int64_t index) const {
    const int64_t tile = grid.tile(index);
    const int64_t split = grid.split(index);
    block.step([&](int thread) {
      read_pieces(
          grid, grid.seat(tile, thread), split, map, [&](const Piece& piece, const auto& contexts, const auto& values) {
            const auto results = Quad<std::remove_pointer_t<decltype(map.out)>>::from_lanes(
                [&](int lane) { return map.result(contexts[lane], values, lane, place_of<Width>(piece, lane)); });
            store_quad(map.out + piece.at, results, piece.count);
          });
    });
  }

  LineGrid<Width> grid;
  Map map;
};

template <int Width, class Sum, class Map>
struct SumThenMapKernel {
  HEM_DEVICE void operator()(const Block& block) const {
    if (sums) sum(block);
    if (maps) map(block);
  }

  SumKernel<Width, Sum> sum;
  MapLinesKernel<Width, Map> map;
  bool sums;
  bool maps;
};

// A SumKernel, with the memory that it needs until it has been launched.
template <int Width, class Sum>
struct PreparedSum {
  PreparedSum(const Gpu& gpu, const LineGrid<Width>& grid, const Sum& sum)
      : workspace(SumKernel<Width, Sum>::workspace(gpu, grid)),
        kernel{grid, sum, workspace.data<typename SumKernel<Width, Sum>::States>()} {}

  Array workspace;
  SumKernel<Width, Sum> kernel;
};

template <int Width, class Sum>
void sum_lines(const Gpu& gpu, const LineGrid<Width>& grid, const Sum& sum) {
  launch_blocks(gpu, grid.blocks(), PreparedSum(gpu, grid, sum).kernel);
}

template <int Width, class Map>
void map_lines(const Gpu& gpu, const LineGrid<Width>& grid, const Map& map) {
  const LineGrid<Width> finer = grid.finer();
  launch_blocks(gpu, finer.blocks(), MapLinesKernel<Width, Map>{finer, map});
}

// The Map may read what the Sum stored for its line. It takes one launch, which finds the values still in the cache,
// unless a line is split among blocks.
template <int Width, class Sum, class Map>
void sum_then_map_lines(const Gpu& gpu, const LineGrid<Width>& grid, const Sum& sum, const Map& map) {
  using Kernel = SumThenMapKernel<Width, Sum, Map>;
  const PreparedSum prepared(gpu, grid, sum);
  const bool is_split = grid.splits > 1;
  launch_blocks(gpu, grid.blocks(),
                Kernel{.sum = prepared.kernel, .map = {grid, map}, .sums = true, .maps = !is_split});
  if (!is_split) return;
  const LineGrid<Width> finer = grid.finer();
  launch_blocks(gpu, finer.blocks(), Kernel{.sum = prepared.kernel, .map = {finer, map}, .sums = false, .maps = true});
}

// For a pass that needs no context.
struct NoContext {};

// The base of a Sum of two series at once, in double.
struct SumOfPairs {
  struct State {
    double first;
    double second;
  };

  HEM_DEVICE State start() const { return {0, 0}; }
  HEM_DEVICE State merge(State a, State b) const { return {a.first + b.first, a.second + b.second}; }
};

}  // namespace hem::detail::cuda

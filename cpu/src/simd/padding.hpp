#pragma once

// The kernel of padding and folding, which carries out the RowMoves that pad.cpp plans. For each row it copies or adds
// one contiguous run, the interior, and then copies, adds or fills the edges. Rows are often a few dozen bytes, where a
// call of memcpy or a branch costs more than the copy. So the choices are made once for a strip of rows, or as template
// arguments, and the copies are inlined.

#include <cstring>

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/padding_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

enum class Action : std::uint8_t { Copy, Add, Fill };

// Moves `length` elements, at least `Size`, in pieces of `Size`. The last piece overlaps the one before it, so it is
// computed before anything is stored: an overlapped element must not be added twice.
template <Action What, int Size, class T>
[[gnu::always_inline]] inline void move_pieces(T* to, const T* from, int64_t length) {
  using Piece [[gnu::vector_size(Size * sizeof(T))]] = T;
  const auto result = [&](int64_t at) {
    Piece piece;
    std::memcpy(&piece, What == Action::Fill ? from : from + at, sizeof(Piece));
    if constexpr (What == Action::Add) {
      Piece old;
      std::memcpy(&old, to + at, sizeof(Piece));
      piece += old;
    }
    return piece;
  };
  const int64_t last = length - Size;
  const Piece end = result(last);
  for (int64_t at = 0; at < last; at += Size) {
    const Piece piece = result(at);
    std::memcpy(to + at, &piece, sizeof(Piece));
    __asm__("");  // or the loop would become a call of memcpy
  }
  std::memcpy(to + last, &end, sizeof(Piece));
}

// Moves any number of elements, in the widest pieces that fit.
template <Action What, class T, int Size = lanes<T>>
[[gnu::always_inline]] inline void move_elements(T* to, const T* from, int64_t length) {
  if (length >= Size) return move_pieces<What, Size>(to, from, length);
  if constexpr (Size > 1) move_elements<What, T, Size / 2>(to, from, length);
}

// Only folding adds, and it runs on real types. Padding runs on bytes, for which this compiles the adding paths as
// copies.
template <class T>
inline constexpr Action add_if_real = std::is_floating_point_v<T> ? Action::Add : Action::Copy;

// Calls `move(to, from)` for each row of a strip. Stepping the addresses keeps them in registers; reading them from a
// table measures far slower.
template <class T, class MoveRow>
[[gnu::always_inline]] inline void for_each_row(T* to, const T* from, const Strip& strip, const MoveRow& move) {
  for (int64_t left = strip.count; left > 0; --left, to += strip.to_step, from += strip.from_step) {
    move(to, from);
    if (left == 1) break;  // the next row may lie outside the array
  }
}

// Calls `move(to, from, strip, adds)` for each strip that has a source, and fills the others.
template <class T, class MoveStrip>
[[gnu::always_inline]] inline void for_each_strip(T* out, const T* in, const RowMoves& moves, const T* fill,
                                                  const MoveStrip& move) {
  for (int64_t p = 0; p < moves.planes.count; ++p) {
    const Move plane = moves.planes.first[p];
    for (int64_t s = 0; s < moves.strip_count; ++s) {
      const Strip strip = moves.strips[s];
      T* to = out + plane.to + strip.first.to;
      const bool adds = add_if_real<T> == Action::Add && (plane.add || strip.first.add);
      if ((plane.from | strip.first.from) >= 0) [[likely]] {
        move(to, in + plane.from + strip.first.from, strip, adds);
      } else if (!adds) {
        for (int64_t row = 0; row < strip.count; ++row)
          move_elements<Action::Fill>(to + row * strip.to_step + moves.first_column, fill, moves.column_count);
      }
    }
  }
}

// Moves the same `length` elements in each row of a strip.
template <Action What, class T>
[[gnu::noinline]] void move_column(T* to, const T* from, Strip strip, int64_t length) {
  if (What == Action::Fill) strip.from_step = 0;
  for_each_row(to, from, strip, [&](T* target, const T* source) __attribute__((always_inline)) {
    move_elements<What>(target, source, length);
  });
}

// Copies a run with non-temporal stores. Its two ends use ordinary stores, since they share their cache lines with the
// edges and the next row.
template <class T>
void stream_run(T* to, const T* from, int64_t length) {
  constexpr int64_t line = cache_line / sizeof(T);
  int64_t at = line - static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(to) % cache_line / sizeof(T));
  move_elements<Action::Copy>(to, from, at);
  for (; at + line < length; at += line) stream_line(to + at, from + at);
  move_elements<Action::Copy>(to + at, from + at, length - at);
}

// Handles any RowMoves, with one pass over a strip for the run and one for each edge.
template <class T>
void move_rows_general(T* out, const T* in, const RowMoves& moves, const T* fill) {
  for_each_strip(out, in, moves, fill, [&](T* to, const T* from, const Strip& strip, bool adds) {
    const auto move = [&](const Move& part, int64_t length) {
      if (part.from >= 0) {
        (adds || part.add ? move_column<add_if_real<T>, T>
                          : move_column<Action::Copy, T>)(to + part.to, from + part.from, strip, length);
      } else if (!adds) {
        move_column<Action::Fill>(to + part.to, fill, strip, length);
      }
    };
    if (moves.streams && !adds) {
      for_each_row(to + moves.run.to, from + moves.run.from, strip,
                   [&](T* target, const T* source) { stream_run(target, source, moves.run_length); });
    } else {
      move(moves.run, moves.run_length);
    }
    for (int64_t edge = 0; edge < moves.edges.count; ++edge) move(moves.edges.first[edge], moves.width);
  });
  if (moves.streams) end_streaming();
}

// The fast path for the usual case: an even number of edges, each as wide as one float, that all take the same action.
// Each pass over a strip moves one edge from either half of the list, so that in folding the two add to different
// places. The first pass moves the run too.
template <class T, int Size, Action EdgeAction, bool HasEdges>
[[gnu::noinline]] void move_rows_paired_edges(T* out, const T* in, const RowMoves& moves_ref, const T* fill) {
  const RowMoves moves = moves_ref;
  for_each_strip(
      out, in, moves, fill,
      [&](T* first_to, const T* first_from, const Strip& strip, bool adds) __attribute__((always_inline)) {
        const auto pass = [&](int64_t pair, const auto& move_run) __attribute__((always_inline)) {
          const auto from_run = [&](int64_t edge) {
            return HasEdges ? Move{.from = moves.edges.first[edge].from - moves.run.from,
                                   .to = moves.edges.first[edge].to - moves.run.to,
                                   .add = false}
                            : Move{};
          };
          const Move edges[] = {from_run(pair), from_run(pair + moves.edges.count / 2)};
          if constexpr (EdgeAction == Action::Add && HasEdges) {
            // Where all rows add to the same target row, as in folding replicate padding, their edges are summed in
            // registers first.
            if (strip.to_step == 0 && strip.count > 1) {
              T sums[] = {0, 0};
              for_each_row(first_to + moves.run.to, first_from + moves.run.from, strip,
                           [&](T* to, const T* from) __attribute__((always_inline)) {
                             move_run(to, from);
                             for (int i = 0; i < 2; ++i) sums[i] += from[edges[i].from];
                           });
              for (int i = 0; i < 2; ++i) first_to[moves.run.to + edges[i].to] += sums[i];
              return;
            }
          }
          for_each_row(first_to + moves.run.to, first_from + moves.run.from, strip,
                       [&](T* to, const T* from) __attribute__((always_inline)) {
                         move_run(to, from);
                         for (int i = 0; HasEdges && i < 2; ++i) {
                           if constexpr (EdgeAction == Action::Add) {
                             to[edges[i].to] += from[edges[i].from];
                           } else {
                             std::memcpy(to + edges[i].to, EdgeAction == Action::Fill ? fill : from + edges[i].from,
                                         sizeof(float));
                           }
                         }
                       });
        };
        if (adds) {
          pass(0, [&](T* to, const T* from) { move_pieces<add_if_real<T>, Size>(to, from, moves.run_length); });
        } else {
          pass(0, [&](T* to, const T* from) { move_pieces<Action::Copy, Size>(to, from, moves.run_length); });
        }
        for (int64_t pair = 1; pair < moves.edges.count / 2; ++pair) pass(pair, [](T*, const T*) {});
      });
}

// Runs the fast path with the widest piece that fits in the run, or the general path for a run of less than 16 bytes.
template <class T, Action EdgeAction, int Size = lanes<T>>
void choose_piece_size(T* out, const T* in, const RowMoves& moves, const T* fill) {
  if (moves.run_length >= Size) {
    if (moves.edges.count == 0)
      return move_rows_paired_edges<T, Size, add_if_real<T>, /*HasEdges=*/false>(out, in, moves, fill);
    return move_rows_paired_edges<T, Size, EdgeAction, /*HasEdges=*/true>(out, in, moves, fill);
  }
  if constexpr (Size * sizeof(T) > 16) {
    choose_piece_size<T, EdgeAction, Size / 2>(out, in, moves, fill);
  } else {
    move_rows_general(out, in, moves, fill);
  }
}

// `fill` is a vector of the fill value.
template <class T>
void move_rows(T* out, const T* in, const RowMoves& moves, const T* fill) {
  if constexpr (sizeof(T) <= sizeof(float)) {
    int64_t fills = 0;
    for (int64_t edge = 0; edge < moves.edges.count; ++edge) fills += moves.edges.first[edge].from < 0 ? 1 : 0;
    if (!moves.streams && moves.width * sizeof(T) == sizeof(float) && moves.edges.count % 2 == 0) {
      if (fills == 0) return choose_piece_size<T, add_if_real<T>>(out, in, moves, fill);
      if constexpr (add_if_real<T> == Action::Copy) {
        if (fills == moves.edges.count) return choose_piece_size<T, Action::Fill>(out, in, moves, fill);
      }
    }
  }
  move_rows_general(out, in, moves, fill);
}

template <class T>
void fold(T* out, const T* in, const RowMoves& moves) {
  const T zeros[lanes<T>] = {};
  move_rows(out, in, moves, zeros);
}

template <class T>
inline constexpr RealPaddingKernels<T> real_padding_table{.fold = fold<T>};

inline constexpr PaddingKernels padding_table{.real = {real_padding_table<float>, real_padding_table<double>},
                                              .pad = move_rows<std::uint8_t>};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

#include <cstring>

#include "framework/src/cpu/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Rows are often a few dozen bytes, where a call of memcpy would cost more than the copy. The last piece of a row
// overlaps the one before it, so that no length needs a loop over single elements.
template <class T>
[[gnu::always_inline]] inline void copy_run(T* target, const T* source, int64_t count) {
  auto* to = reinterpret_cast<std::uint8_t*>(target);
  const auto* from = reinterpret_cast<const std::uint8_t*>(source);
  const int64_t bytes = count * int64_t{sizeof(T)};
  const auto both_ends = [&](int64_t piece) {
    std::memcpy(to, from, piece);
    std::memcpy(to + bytes - piece, from + bytes - piece, piece);
  };
  constexpr int64_t width = lanes<std::uint8_t>;
  constexpr Whole<std::uint8_t> whole;
  if (bytes >= width) {
    for (int64_t at = 0; at < bytes - width; at += width) whole.store(to + at, whole.load(from + at));
    whole.store(to + bytes - width, whole.load(from + bytes - width));
  } else if (bytes >= 32) {
    both_ends(32);
  } else if (bytes >= 16) {
    both_ends(16);
  } else if (bytes >= 8) {
    both_ends(8);
  } else if (bytes >= 4) {
    both_ends(4);
  } else if (bytes >= 2) {
    both_ends(2);
  } else if (bytes == 1) {
    *to = *from;
  }
}

template <class T>
[[gnu::always_inline]] inline void fill_run(T* to, T value, int64_t count) {
  if (count < lanes<T>) {
    for (int64_t at = 0; at < count; ++at) std::memcpy(to + at, &value, sizeof(T));
    return;
  }
  const Vector<T> values(value);
  for (int64_t at = 0; at < count - lanes<T>; at += lanes<T>) values.store_unaligned(to + at);
  values.store_unaligned(to + count - lanes<T>);
}

template <class T>
[[gnu::always_inline]] inline void add_run(T* to, const T* from, int64_t count) {
  int64_t at = 0;
  for (constexpr Whole<T> whole; at + lanes<T> <= count; at += lanes<T>)
    whole.store(to + at, whole.load(to + at) + whole.load(from + at));
  for (; at < count; ++at) to[at] += from[at];
}

// Only real types add; padding moves every dtype as unsigned integers. `Narrow` means that an edge is one element.
template <class T, bool Narrow>
void move_rows(T* out, const T* in, const RowMoves& given, T fill) {
  constexpr bool adds = std::is_floating_point_v<T>;
  const RowMoves moves = given;
  const int64_t width = Narrow ? 1 : moves.width;
  for (int64_t p = 0; p < moves.planes.count; ++p) {
    const Move plane = moves.planes.first[p];
    for (int64_t r = 0; r < moves.rows.count; ++r) {
      const Move row = moves.rows.first[r];
      const bool add_row = adds && (plane.add || row.add);
      T* to = out + plane.to + row.to;
      if (plane.from < 0 || row.from < 0) {
        if (!add_row) fill_run(to + moves.first_column, fill, moves.column_count);
        continue;
      }
      const T* from = in + plane.from + row.from;
      if (!add_row) {
        copy_run(to + moves.run.to, from + moves.run.from, moves.run_length);
      } else if constexpr (adds) {
        add_run(to + moves.run.to, from + moves.run.from, moves.run_length);
      }
      for (int64_t e = 0; e < moves.edges.count; ++e) {
        const Move& edge = moves.edges.first[e];
        if (edge.from < 0) {
          if (!add_row) fill_run(to + edge.to, fill, width);
        } else if (!adds || !(add_row || edge.add)) {
          copy_run(to + edge.to, from + edge.from, width);
        } else if constexpr (adds) {
          add_run(to + edge.to, from + edge.from, width);
        }
      }
    }
  }
}

template <class T>
void move_rows(void* out, const void* in, const RowMoves& moves, const void* fill_bytes) {
  T fill;
  std::memcpy(&fill, fill_bytes, sizeof(T));
  (moves.width == 1 ? move_rows<T, true> : move_rows<T, false>)(static_cast<T*>(out), static_cast<const T*>(in), moves,
                                                                fill);
}

inline void pad(void* out, const void* in, const RowMoves& moves, int64_t element_size, const void* fill) {
  if (element_size == 1) return move_rows<std::uint8_t>(out, in, moves, fill);
  if (element_size == 2) return move_rows<std::uint16_t>(out, in, moves, fill);
  if (element_size == 4) return move_rows<std::uint32_t>(out, in, moves, fill);
  move_rows<std::uint64_t>(out, in, moves, fill);
}

template <class T>
void fold(T* out, const T* in, const RowMoves& moves) {
  const T zero = 0;
  move_rows<T>(out, in, moves, &zero);
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Padding and folding of long rows, segment by segment. T is the type that folding adds, or Byte for padding, which
// only copies. A piece is often a few dozen bytes, where a call of memcpy costs more than the copy, so the copies are
// inlined.

#include <cstring>

#include "cpu/src/simd/padding_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

using Byte = std::uint8_t;

template <class T>
inline constexpr bool folds = std::is_floating_point_v<T>;

// `Bytes` bytes as lanes of T. Unlike a Vector, it can be narrower than a register.
template <class T, int Bytes>
struct PackOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};
template <class T, int Bytes>
using Pack = typename PackOf<T, Bytes>::Type;

template <class Value>
[[gnu::always_inline]] inline Value load_bytes(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof(Value));
  return value;
}

template <class Value>
[[gnu::always_inline]] inline void store_bytes(Byte* to, Value value) {
  std::memcpy(to, &value, sizeof(Value));
}

// Copies, adds or fills `length` bytes, in the widest packs that fit. The last pack overlaps the one before it, so it
// is computed before anything is stored: an overlapped element must not be added twice.
template <Action What, class T = Byte, int Bytes = lanes<Byte>>
[[gnu::always_inline]] inline void move_bytes(Byte* to, const Byte* from, int64_t length) {
  if (length < Bytes) {
    if constexpr (Bytes > sizeof(T)) move_bytes<What, T, Bytes / 2>(to, from, length);
    return;
  }
  const auto result = [&](int64_t at) {
    auto pack = load_bytes<Pack<T, Bytes>>(What == Action::Fill ? from : from + at);
    if constexpr (What == Action::Add) pack += load_bytes<Pack<T, Bytes>>(to + at);
    return pack;
  };
  const int64_t last = length - Bytes;
  const auto end = result(last);
  store_bytes(to, result(0));
  if constexpr (Bytes == lanes<Byte>) {
    // Unlike memcpy, ordinary stores wait for their lines to be read. A prefetch past the array's end cannot fault.
    const auto prefetch = [&](int64_t at) __attribute__((always_inline)) {
      constexpr int64_t distance = 1 << 10;
      __builtin_prefetch(to + at + distance);
      if (What != Action::Fill) __builtin_prefetch(from + at + distance);
    };
    prefetch(0);
    // What may be written twice goes on from an aligned place.
    int64_t at = Bytes - (What == Action::Add ? 0 : static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(to) % Bytes));
    for (; at + cache_line - Bytes < last; at += cache_line) {
      prefetch(at);
      for (int64_t part = 0; part < cache_line; part += Bytes) store_bytes(to + at + part, result(at + part));
    }
    for (int64_t part = Bytes; part < cache_line && at < last; part += Bytes, at += Bytes)
      store_bytes(to + at, result(at));
    prefetch(last);
  }
  store_bytes(to + last, end);
}

// Copies many cache lines with non-temporal stores. The two ends use ordinary stores, since they share their lines with
// the rest of the row.
[[gnu::noinline]] inline void stream_bytes(Byte* to, const Byte* from, int64_t length) {
  auto at = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to) % cache_line);
  move_bytes<Action::Copy>(to, from, at);
  for (; at + cache_line <= length; at += cache_line) stream_line(to + at, from + at);
  move_bytes<Action::Copy>(to + at, from + at, length - at);
}

// One target row, with its source rows.
struct Row {
  const Byte* source(int64_t index) const { return volume + sources[index] * line_bytes; }

  Byte* to;
  const Byte* volume;
  const int64_t* sources;
  int64_t source_count;
  int64_t line_bytes;
};

// Steps through the TargetRows in order.
class RowCursor {
 public:
  RowCursor() = default;
  RowCursor(const TargetRows& rows, int64_t first)
      : to_(first / rows.count * rows.target.volume),
        from_(first / rows.count * rows.source.volume),
        row_(first % rows.count) {}

  [[gnu::always_inline]] Row next(const TargetRows& rows) {
    const Row row{.to = rows.out + to_ + rows.targets[row_] * rows.target.line,
                  .volume = rows.in + from_,
                  .sources = rows.sources + rows.starts[row_],
                  .source_count = rows.starts[row_ + 1] - rows.starts[row_],
                  .line_bytes = rows.source.line};
    if (++row_ == rows.count) {
      row_ = 0;
      to_ += rows.target.volume;
      from_ += rows.source.volume;
    }
    return row;
  }

 private:
  int64_t to_ = 0;
  int64_t from_ = 0;
  int64_t row_ = 0;
};

// Moves a segment of single elements, which repeat one element or mirror several, in loops that the compiler
// vectorises.
template <Action What, class T>
void move_elements(Byte* __restrict to, const Byte* __restrict from, const Segment segment) {
  constexpr int64_t size = sizeof(T);
  if constexpr (What == Action::Copy) {
    if (segment.from_step == 0) {
      for (int64_t i = 0; i < segment.count; ++i) store_bytes(to + i * size, load_bytes<T>(from));
    } else {
      for (int64_t i = 0; i < segment.count; ++i) store_bytes(to + i * size, load_bytes<T>(from - i * size));
    }
  } else if (segment.to_step == 0) {
    Vector<T> sums(0);
    for_each_vector<T>(segment.count,
                       [&](int64_t i, auto access) { sums += access.load(reinterpret_cast<const T*>(from) + i); });
    store_bytes(to, load_bytes<T>(to) + sum_of_lanes<T>(sums));
  } else {
    for (int64_t i = 0; i < segment.count; ++i)
      store_bytes(to - i * size, load_bytes<T>(to - i * size) + load_bytes<T>(from + i * size));
  }
}

template <Action What, class T>
[[gnu::always_inline]] inline void move_segment(Byte* to, const Byte* from, const Segment segment) {
  using Element = std::conditional_t<folds<T>, T, std::uint32_t>;
  if (segment.count > lanes<Element> && segment.length == sizeof(Element))
    return move_elements<What, Element>(to, from, segment);
  for (int64_t i = 0; i < segment.count; ++i)
    move_bytes<What, T>(to + i * segment.to_step, from + i * segment.from_step, segment.length);
}

// A row's first source is moved as the segments say, and each further one is added.
template <class T>
void rows_by_segments(const TargetRows& rows, int64_t begin, int64_t end, const Segment* segments, int64_t count) {
  RowCursor cursor(rows, begin);
  for (int64_t left = end - begin; left > 0; --left) {
    const Row row = cursor.next(rows);
    for (int64_t source = 0; source < greater<int64_t>(row.source_count, 1); ++source) {
      for (const Segment* segment = segments; segment < segments + count; ++segment) {
        Byte* to = row.to + segment->to;
        const bool adds = folds<T> && (source > 0 || segment->action == Action::Add);
        if (row.source_count == 0 || segment->action == Action::Fill) {
          if (!adds) move_bytes<Action::Fill>(to, rows.fill, segment->count * segment->length);
          continue;
        }
        const Byte* from = row.source(source) + segment->from;
        if (adds) {
          if constexpr (folds<T>) move_segment<Action::Add, T>(to, from, *segment);
        } else if (segment->action == Action::Stream && row.source_count == 1) {
          stream_bytes(to, from, segment->length);
        } else {
          move_segment<Action::Copy, T>(to, from, *segment);
        }
      }
    }
  }
  end_streaming();
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// Reduces a tile along its rows or down its columns. Eight vectors at a time are combined as a balanced tree, which
// hides the latency and keeps the rounding error of a sum small. The index of an extreme is a second reduction: the
// least place at which the element equals the extreme.

#include "cpu/src/simd/reduction_kernels.hpp"
#include "cpu/src/simd/transpose.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T>
struct Plus {
  static constexpr T identity = 0;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return a + b; }
};

template <class T>
struct Larger {
  static constexpr T identity = -INFINITY;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return formula::maximum(a, b); }
};

template <class T>
struct Smaller {
  static constexpr T identity = INFINITY;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return formula::minimum(a, b); }
};

// Smaller, for places, which are never NaN.
template <class T>
struct Earlier {
  static constexpr T identity = INFINITY;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return xsimd::min(a, b); }
};

inline constexpr int tree_size = 8;

template <int Count = tree_size, class Combine, class Term>
[[gnu::always_inline]] inline auto combine_tree(Combine combine, const Term& term, int first = 0) {
  if constexpr (Count == 1) {
    return term(first);
  } else {
    return combine(combine_tree<Count / 2>(combine, term, first),
                   combine_tree<Count / 2>(combine, term, first + Count / 2));
  }
}

// Lane i of the result combines all lanes of `rows[i]`. Each round is one of a transposition, but then combines the
// two vectors that it made, so a row costs two shuffles however wide the vectors are.
template <int BlockSize, class T, class Combine>
[[gnu::always_inline]] inline Vector<T> combine_lanes(Vector<T>* rows, Combine combine) {
#pragma GCC unroll 8
  for (int row = 0; row < BlockSize; ++row) {
    swap_blocks<BlockSize>(rows[row], rows[row + BlockSize]);
    rows[row] = combine(rows[row], rows[row + BlockSize]);
  }
  if constexpr (BlockSize > 1) {
    return combine_lanes<BlockSize / 2>(rows, combine);
  } else {
    return rows[0];
  }
}

// In both directions, `term(x, row, column)` is what the vector x at that place contributes.
template <class T, class Combine, class Term>
[[gnu::flatten, gnu::noinline]] void reduce_rows(T* results, ReduceTile<T> tile, Combine combine, Term term) {
  const Vector<T> identity(Combine::identity);
  for (int64_t first = 0; first < tile.rows; first += lanes<T>) {
    Vector<T> totals[lanes<T>];
    for (Vector<T>& total : totals) total = identity;
    const int64_t last = lesser(first + lanes<T>, tile.rows);
#pragma GCC unroll 1
    for (int64_t row = first; row < last; ++row) {
      const auto term_at = [&](int64_t column, auto access) {
        return term(access.load(tile.in + row * tile.row_stride + column), row, column);
      };
      Vector<T> total = identity;
      int64_t column = 0;
      constexpr int64_t tree_width = tree_size * lanes<T>;
      while (column + tree_width <= tile.columns) {
        // Few trees are added in one chain, so that a long row loses no more digits than a short one.
        Vector<T> chain = identity;
        for (const int64_t end = lesser(column + 16 * tree_width, tile.columns); column + tree_width <= end;
             column += tree_width)
          chain =
              combine(chain, combine_tree(combine, [&](int i) { return term_at(column + i * lanes<T>, Whole<T>{}); }));
        total = combine(total, chain);
      }
#pragma GCC unroll 1
      for (; column < tile.columns; column += lanes<T>) {
        const Clipped<T> access{tile.columns - column};
        total = combine(total, access.keep(term_at(column, access), identity));
      }
      totals[row - first] = total;
    }
    combine_lanes<lanes<T> / 2>(totals, combine).store_unaligned(results + first);
  }
}

template <class T, class Combine, class Term>
[[gnu::flatten, gnu::noinline]] void reduce_columns(T* results, ReduceTile<T> tile, Combine combine, Term term) {
  // The CPU's prefetcher cannot follow several rows that share a page, so those are asked for in the order of memory.
  constexpr int64_t page = 4096;
  const int64_t row_bytes = tile.row_stride * int64_t{sizeof(T)};
  const int64_t prefetched =
      tile.row_stride == tile.columns && tree_size * row_bytes <= page ? tree_size * row_bytes : 0;
  for (int64_t first = 0; first < tile.rows; first += tree_size) {
    const char* ahead = reinterpret_cast<const char*>(tile.in + first * tile.row_stride) + page;
    for (int64_t at = 0; at < prefetched; at += cache_line) __builtin_prefetch(ahead + at);
    for_each_vector<T>(tile.columns, [&](int64_t column, auto access) {
      const auto term_at = [&](int64_t row) {
        return term(access.load(tile.in + row * tile.row_stride + column), row, column);
      };
      Vector<T> total = first == 0 ? Vector<T>(Combine::identity) : Vector<T>::load_unaligned(results + column);
      if (first + tree_size <= tile.rows) {
        total = combine(total, combine_tree(combine, [&](int i) { return term_at(first + i); }));
      } else {
#pragma GCC unroll 1
        for (int64_t row = first; row < tile.rows; ++row) total = combine(total, term_at(row));
      }
      total.store_unaligned(results + column);
    });
  }
}

template <class T>
void reduce(const ReduceTraits& traits, const ReduceTile<T>& tile) {
  using V = Vector<T>;
  const auto reduce_with = [&](auto combine) {
    const auto itself = [](V x, int64_t /*row*/, int64_t /*column*/) { return x; };
    return tile.along_rows ? reduce_rows(tile.results, tile, combine, itself)
                           : reduce_columns(tile.results, tile, combine, itself);
  };
  if (traits.adds) return reduce_with(Plus<T>{});
  traits.seeks_max ? reduce_with(Larger<T>{}) : reduce_with(Smaller<T>{});
  if (!traits.gives_index) return;

  // If there is a NaN it is the extreme, and no number equals it.
  const auto place_if_found = [](V x, V extreme, V place) {
    return select(formula::is_number(x), select(x == extreme, place, V(INFINITY)), place);
  };
  const T* extremes = tile.results;
  if (tile.along_rows) {
    reduce_rows(tile.places, tile, Earlier<T>{}, [=](V x, int64_t row, int64_t column) {
      return place_if_found(x, V(extremes[row]), lane_numbers<T>() + V(static_cast<T>(column)));
    });
  } else {
    reduce_columns(tile.places, tile, Earlier<T>{}, [=](V x, int64_t row, int64_t column) {
      return place_if_found(x, V::load_unaligned(extremes + column), V(static_cast<T>(row)));
    });
  }
}

inline constexpr ReductionKernels reduction_table{.real = {{reduce<float>}, {reduce<double>}}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

// Sums, means and extrema over any axes, of an array or of an elementwise op's values. Each tile spans one kept axis
// and one reduced axis, and a kernel reduces it to a line of results. The tiles that share a line form a group, whose
// results are merged in order, in double or int64. Where there are few groups, each is cut into chunks for the threads,
// and a second pass merges the chunks. All cuts depend on the shape alone, so the sums do not depend on the threads.

#include <algorithm>

#include "cpu/src/copy.hpp"
#include "cpu/src/elementwise.hpp"
#include "cpu/src/simd/reduction_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// What is reduced: the values of `op`, in that shape.
struct Terms {
  MapOp op;
  std::initializer_list<Operand> operands;
  const Shape& shape;
  const Shape& layout;
};

bool is_reduced(const WalkAxis& axis) { return axis.strides[Output] == 0; }

// The tiles of a reduction. `Extra` counts the terms of a result in row-major order, as argmax does.
TileWalk plan_tiles(const Array& out, const Terms& terms, DType compute, bool gives_index) {
  WalkedArrays arrays = walked_arrays(out, terms.operands);
  Array places;
  if (gives_index) {
    places.shape = places.strides = terms.shape;
    for (int64_t axis = out.rank() - 1, stride = 1; axis >= 0; stride *= places.shape[axis--]) {
      if (out.shape[axis] > 1) places.shape[axis] = 1;
      places.strides[axis] = stride;
    }
    arrays[Extra] = &places;
  }
  WalkAxes axes = joined_axes(terms.shape, terms.layout, arrays);
  WalkAxis columns = take_axis(axes, axes.begin());
  WalkAxis rows = take_axis(
      axes, std::ranges::find_if(axes, [&](const WalkAxis& axis) { return is_reduced(axis) != is_reduced(columns); }));

  // Where the fastest axes are too short for vectors, it pays to stage the tiles with a longer axis as the columns.
  constexpr int64_t most_transposed_columns = 4;
  const auto longest = std::ranges::max_element(axes, {}, &WalkAxis::size);
  if (rows.size * columns.size < least_tile_size && longest != axes.end() && longest->size > columns.size) {
    if (is_reduced(*longest) != is_reduced(columns)) std::swap(rows, columns);
    std::swap(columns, *longest);
  } else if (columns.size <= most_transposed_columns && rows.size >= least_tile_size) {
    std::swap(rows, columns);
  }

  const Array* input = terms.operands.begin()->array;
  const bool in_place = terms.op == MapOp::Identity && input->dtype == compute && map_form(columns) == TileForm::Rows &&
                        columns.strides[FirstInput] == 1;
  // A tile that is read in place needs no buffer, but a search for an index reads it twice, from the second-level
  // cache.
  const int64_t capacity =
      in_place ? std::clamp(terms.shape.numel() / 16, 8 * tile_capacity, 32 * tile_capacity) : tile_capacity;
  // A kernel adds in the compute type, so it gets a limited number of terms for each lane.
  constexpr int64_t most_reduced_rows = 256;
  constexpr int64_t least_reduced_rows = 16;
  const int64_t most_columns = is_reduced(columns) ? std::min(capacity, 8 * tile_capacity)
                                                   : std::min(capacity / least_reduced_rows, tile_capacity / 2);
  const int64_t most_rows = std::min(capacity / std::min(columns.size, most_columns),
                                     is_reduced(columns) ? tile_capacity : most_reduced_rows);
  return {rows, most_rows, columns, most_columns, std::move(axes)};
}

template <class T>
void reduce_tile(const ReduceTraits& traits, const ReduceTile<T>& tile) {
  reduction_kernels<T>().reduce(traits, tile);
}

void reduce_tile(const ReduceTraits& traits, const ReduceTile<int64_t>& tile) {
  const int64_t count = tile.along_rows ? tile.rows : tile.columns;
  const int64_t length = tile.along_rows ? tile.columns : tile.rows;
  const int64_t step = tile.along_rows ? 1 : tile.row_stride;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t* terms = tile.in + i * (tile.along_rows ? tile.row_stride : 1);
    int64_t result = terms[0];
    int64_t place = 0;
    for (int64_t at = 1; traits.adds && at < length; ++at)
      result = static_cast<int64_t>(wrapping(result) + wrapping(terms[at * step]));
    for (int64_t at = 1; !traits.adds && at < length; ++at) {
      if (traits.seeks_max ? terms[at * step] <= result : terms[at * step] >= result) continue;
      result = terms[at * step];
      place = at;
    }
    tile.results[i] = result;
    tile.places[i] = place;
  }
}

// An extreme whose index is not wanted. Unlike ExtremumReducer it merges without branches, so its loops are vectorised.
template <class T>
struct BoundReducer {
  using State = T;
  ReduceTraits traits;

  State single(T value, int64_t /*index*/) const { return value; }
  State merge(State a, State b) const { return traits.seeks_max ? formula::maximum(a, b) : formula::minimum(a, b); }
  void finish(const Elements& out, int64_t place, State state, int64_t /*count*/) const { out.store(place, state); }
};

template <class T, class Reducer>
class TiledReduction {
 public:
  TiledReduction(const Reducer& reducer, const Array& out, const Terms& terms)
      : reducer_(reducer),
        terms_(terms),
        out_{out.data(), out.dtype},
        length_(terms.shape.numel() / out.numel()),
        walk_(plan_tiles(out, terms, dtype_of<T>(), reducer.traits.gives_index)),
        group_size_(walk_.group_by_output()),
        along_rows_(is_reduced(walk_.columns)),
        width_(along_rows_ ? walk_.tile_rows : walk_.tile_columns),
        out_stride_((along_rows_ ? walk_.rows : walk_.columns).strides[Output]) {}

  void run() const {
    constexpr int64_t wanted_tasks = 64;
    constexpr int64_t least_task_size = 1 << 14;
    const int64_t groups = walk_.count() / group_size_;
    const int64_t chunk_size = std::clamp(ceil_div(least_task_size, walk_.tile_size()),
                                          ceil_div(group_size_, ceil_div(wanted_tasks, groups)), group_size_);
    const int64_t chunks = ceil_div(group_size_, chunk_size);
    const Scratch<State> partial(chunks > 1 ? groups * chunks * width_ : 1);
    parallel_for(groups * chunks, chunk_size * walk_.tile_size(), [&](int64_t first, int64_t last) {
      // Each task's tiles follow those of the task before.
      const auto first_tile = [&](int64_t task) { return task / chunks * group_size_ + task % chunks * chunk_size; };
      reduce_tiles(first_tile(first), first_tile(last), chunk_size,
                   chunks > 1 ? partial.data() + first * width_ : nullptr);
    });
    if (chunks == 1) return;
    parallel_for(groups, chunks * width_, [&](int64_t first, int64_t last) {
      for (int64_t group = first; group < last; ++group) {
        walk_.for_each(group * group_size_, group * group_size_ + 1, [&](const Tile& tile) {
          State* states = partial.data() + group * chunks * width_;
          for (int64_t chunk = 1; chunk < chunks; ++chunk) {
            for (int64_t i = 0; i < result_count(tile); ++i)
              states[i] = reducer_.merge(states[i], states[chunk * width_ + i]);
          }
          finish(tile, states);
        });
      }
    });
  }

 private:
  using State = typename Reducer::State;

  int64_t result_count(const Tile& tile) const { return along_rows_ ? tile.rows : tile.columns; }

  // Takes whole chunks. Their states go to `partial`, one after another; if that is null, each is a whole group.
  void reduce_tiles(int64_t first, int64_t last, int64_t chunk_size, State* partial) const {
    TileMap<T> terms(terms_.op, terms_.operands, walk_);
    alignas(64) T values[tile_capacity];
    alignas(64) T results[tile_capacity];
    alignas(64) T places[tile_capacity];
    State own_states[tile_capacity];
    State* states = partial != nullptr ? partial : own_states;
    const int64_t place_stride = (along_rows_ ? walk_.columns : walk_.rows).strides[Extra];
    int64_t in_group = first % group_size_;
    int64_t in_chunk = 0;
    walk_.for_each(first, last, [&](const Tile& tile) {
      const MapInput<T> in = terms.values(tile, values);
      reduce_tile(reducer_.traits, ReduceTile<T>{.in = in.data,
                                                 .row_stride = in.row_stride,
                                                 .rows = tile.rows,
                                                 .columns = tile.columns,
                                                 .along_rows = along_rows_,
                                                 .results = results,
                                                 .places = places});
      if (group_size_ == 1 && !reducer_.traits.gives_index) return finish_only_tile(tile, results);

      const int64_t count = result_count(tile);
      const auto found = [&, reducer = reducer_, first_place = tile.offsets[Extra]](int64_t i) {
        const int64_t place = reducer.traits.gives_index ? static_cast<int64_t>(places[i]) : 0;
        return reducer.single(results[i], first_place + place * place_stride);
      };
      if (in_chunk == 0) {
        for (int64_t i = 0; i < count; ++i) states[i] = found(i);
      } else {
        for (int64_t i = 0; i < count; ++i) states[i] = reducer_.merge(states[i], found(i));
      }
      if (++in_group == group_size_) in_group = 0;
      if (++in_chunk < chunk_size && in_group != 0) return;
      in_chunk = 0;
      if (partial == nullptr) return finish(tile, states);
      states += width_;
    });
  }

  [[gnu::flatten]] void finish(const Tile& tile, const State* states) const {
    const int64_t count = result_count(tile);
    if (reducer_.traits.gives_index) {
      for (int64_t i = 0; i < count; ++i)
        reducer_.finish(out_, tile.offsets[Output] + i * out_stride_, states[i], length_);
      return;
    }
    T results[tile_capacity];
    for (int64_t i = 0; i < count; ++i) reducer_.finish({results, dtype_of<T>()}, i, states[i], length_);
    store(tile, results);
  }

  // A group of one tile has nothing to merge.
  void finish_only_tile(const Tile& tile, T* results) const {
    if (reducer_.traits.divides) {
      for (int64_t i = 0, count = result_count(tile); i < count; ++i) results[i] /= static_cast<T>(length_);
    }
    store(tile, results);
  }

  void store(const Tile& tile, T* results) const {
    const int64_t count = result_count(tile);
    T converted[tile_capacity];
    if (out_.dtype != dtype_of<T>()) {
      convert_elements(converted, out_.dtype, results, dtype_of<T>(), count);
      results = converted;
    }
    void* target = static_cast<std::byte*>(out_.data) + tile.offsets[Output] * element_size(out_.dtype);
    copy_matrix({target, 0, out_stride_}, {results, 0, 1}, 1, count, out_.dtype);
  }

  Reducer reducer_;
  const Terms& terms_;
  Elements out_;
  int64_t length_;  // the terms of each result
  TileWalk walk_;
  int64_t group_size_;
  bool along_rows_;
  int64_t width_;  // the results of a whole tile
  int64_t out_stride_;
};

void reduce_terms(ReduceOp op, DType compute, const Array& out, const Terms& terms) {
  const ReduceTraits traits = traits_of(op);
  with_compute_type(compute, [&]<class T>(T) {
    using Value = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    if (traits.adds) return TiledReduction<T, SumReducer<Value>>({traits}, out, terms).run();
    if (!traits.gives_index) return TiledReduction<T, BoundReducer<T>>({traits}, out, terms).run();
    TiledReduction<T, ExtremumReducer<Value>>({traits}, out, terms).run();
  });
}

}  // namespace

void CpuBackend::reduce(ReduceOp op, const Array& out, const Array& in) {
  // A small sum can afford to be added in double.
  const bool widens = traits_of(op).adds && compute_type(in.dtype) == DType::Float32 && in.numel() <= tile_capacity;
  reduce_terms(op, widens ? DType::Float64 : compute_type(in.dtype), out,
               {MapOp::Identity, {in}, in.shape, in.layout()});
}

void CpuBackend::map_sum(MapOp op, DType compute, const Array& out, const Shape& shape, const Shape& layout,
                         std::initializer_list<Operand> inputs) {
  reduce_terms(ReduceOp::Sum, compute, out, {op, inputs, shape, layout});
}

}  // namespace hem::detail::cpu

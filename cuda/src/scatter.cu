// index_add, on dense (outer, slices, inner) arrays. Indices may repeat, but one thread makes all the additions to an
// element, in a fixed order, so no atomics are needed. An index out of range is skipped.
//
// With few indices, or slices large enough to fill the GPU, a thread takes one quad of every slice in turn. Otherwise
// the slices are sorted by their targets, and each target has its own threads. So that a popular target does not keep
// those busy for long, its slices are first added up in stretches of 32, those again in stretches of 32, and so on.

#include <vector>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/occupancy.hpp"
#include "cuda/src/quad.hpp"

namespace hem::detail::cuda {
namespace {

constexpr int stretch_bits = 5;
constexpr int64_t stretch = 1 << stretch_bits;

// One quad of a slice.
struct Spot {
  int64_t outer;
  int64_t slice;
  int64_t column;
  int count;
};

template <class T>
struct Slices {
  int64_t spots() const { return axes.outer * axes.length * quads_in(axes.inner); }
  HEM_DEVICE Spot spot(int64_t index) const {
    const int64_t column = unravel(index, quads_in(axes.inner)) * vec_width;
    const int64_t slice = unravel(index, axes.length);
    return {.outer = index, .slice = slice, .column = column, .count = quad_count(column, axes.inner)};
  }

  HEM_DEVICE bool has(int64_t slice) const { return slice >= 0 && slice < axes.length; }
  // These take the spot's place in another slice.
  HEM_DEVICE T* address(const Spot& spot, int64_t slice) const {
    return data + (spot.outer * axes.length + slice) * axes.inner + spot.column;
  }
  HEM_DEVICE Quad<T> load(const Spot& spot, int64_t slice) const {
    return load_quad<T>(address(spot, slice), spot.count);
  }
  HEM_DEVICE void store(const Spot& spot, int64_t slice, Quad<T> values) const {
    store_quad(address(spot, slice), values, spot.count);
  }

  T* data;
  AxisSplit axes;
};

template <class T>
void add_in_turn(const Gpu& gpu, const Slices<T>& to, const Slices<T>& from, const int64_t* indices) {
  const Slices<T> one{nullptr, {.outer = from.axes.outer, .inner = from.axes.inner}};
  launch(gpu, one.spots(), [=] HEM_DEVICE(int64_t index) {
    const Spot spot = one.spot(index);
    for (int64_t slice = 0; slice < from.axes.length; ++slice) {
      if (!to.has(indices[slice])) continue;
      Quad<T> sum = to.load(spot, indices[slice]);
      sum += from.load(spot, slice);
      to.store(spot, indices[slice], sum);
    }
  });
}

struct alignas(16) Route {
  HEM_DEVICE bool operator<(const Route& other) const {
    return target != other.target ? target < other.target : slice < other.slice;
  }

  int64_t target;
  int64_t slice;
};

// One pass of a merge sort. A thread finds the place of one route, by counting those before it in the sorted runs that
// its own is merged with.
struct MergeKernel {
  static constexpr int64_t ways = 16;

  HEM_DEVICE void operator()(int64_t index) const {
    const Route own = route(index);
    const int64_t first = index - index % (ways * run);
    int64_t place = first;
    for (int64_t begin = first; begin < lesser(first + ways * run, count); begin += run) {
      int64_t low = begin;
      for (int64_t high = lesser(begin + run, count); low < high;) {
        const int64_t middle = (low + high) / 2;
        if (route(middle) < own) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      place += low - begin;
    }
    out[place] = own;
  }

  HEM_DEVICE Route route(int64_t index) const { return run == 1 ? Route{indices[index], index} : in[index]; }

  Route* out;
  const Route* in;
  const int64_t* indices;
  int64_t count;
  int64_t run;
};

// Int64 (count, 2), which holds the Routes of at least two indices in order.
Array sorted_routes(const Gpu& gpu, const Array& indices) {
  const int64_t count = indices.numel();
  Array sorted;
  for (int64_t run = 1; run < count; run *= MergeKernel::ways) {
    const Array merged = indices.empty_like({count, 2});
    launch(gpu, count, MergeKernel{merged.data<Route>(), sorted.data<Route>(), indices.data<int64_t>(), count, run});
    sorted = merged;
  }
  return sorted;
}

// The sorted slices at level 0, and at each further level the sums of the stretches of the one below. Only a stretch
// with a single target has a sum.
template <class T>
struct Levels {
  static constexpr int most = 63 / stretch_bits + 1;

  HEM_DEVICE Slices<T> level(int height) const {
    return {data[height], {.outer = axes.outer, .length = axes.length >> (stretch_bits * height), .inner = axes.inner}};
  }
  HEM_DEVICE static int64_t span(int height) { return int64_t{1} << (stretch_bits * height); }
  // These two are for the stretch that starts at that route.
  HEM_DEVICE bool has_sum(int height, int64_t first) const {
    const int64_t last = first + span(height) - 1;
    return (first & (span(height) - 1)) == 0 && last < axes.length && routes[last].target == routes[first].target;
  }
  HEM_DEVICE Quad<T> sum(const Spot& spot, int height, int64_t first) const {
    return level(height).load(spot, height == 0 ? routes[first].slice : first >> (stretch_bits * height));
  }

  const Route* routes;
  AxisSplit axes;
  T* data[most];
};

template <class T>
void add_stretches(const Gpu& gpu, const Slices<T>& sums, const Levels<T>& levels, int height) {
  launch(gpu, sums.spots(), [=] HEM_DEVICE(int64_t index) {
    const Spot spot = sums.spot(index);
    const int64_t first = spot.slice * levels.span(height);
    if (!levels.has_sum(height, first)) return;
    Quad<T> sum = levels.sum(spot, height - 1, first);
    for (int64_t part = 1; part < stretch; ++part)
      sum += levels.sum(spot, height - 1, first + part * levels.span(height - 1));
    sums.store(spot, spot.slice, sum);
  });
}

// The threads of a target's first route go through all of its routes, in the longest stretches that have sums.
template <class T>
void add_to_targets(const Gpu& gpu, const Slices<T>& to, const Slices<T>& from, const Levels<T>& levels) {
  launch(gpu, from.spots(), [=] HEM_DEVICE(int64_t index) {
    const Spot spot = from.spot(index);
    const int64_t target = levels.routes[spot.slice].target;
    if (!to.has(target) || (spot.slice > 0 && levels.routes[spot.slice - 1].target == target)) return;
    Quad<T> sum = to.load(spot, target);
    for (int64_t route = spot.slice; route < from.axes.length && levels.routes[route].target == target;) {
      int height = 0;
      while (levels.has_sum(height + 1, route)) ++height;
      sum += levels.sum(spot, height, route);
      route += levels.span(height);
    }
    to.store(spot, target, sum);
  });
}

template <class T>
void add_sorted(const Gpu& gpu, const Slices<T>& to, const Slices<T>& from, const Array& indices, DType dtype) {
  const Array routes = sorted_routes(gpu, indices);
  Levels<T> levels{.routes = routes.data<Route>(), .axes = from.axes, .data = {from.data}};
  std::vector<Array> sums;
  AxisSplit axes = from.axes;
  for (int height = 1; (axes.length /= stretch) > 0; ++height) {
    sums.push_back(Array::empty({axes.outer, axes.length, axes.inner}, dtype, gpu.device()));
    levels.data[height] = sums.back().data<T>();
    add_stretches(gpu, Slices<T>{levels.data[height], axes}, levels, height);
  }
  add_to_targets(gpu, to, from, levels);
}

bool is_worth_sorting(const AxisSplit& axes) {
  const bool slices_fill_gpu =
      axes.inner >= warp_size && axes.outer * quads_in(axes.inner) >= multiprocessors * block_size;
  return axes.length > stretch && !slices_fill_gpu;
}

}  // namespace

void CudaBackend::index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) {
  const Shape layout = out.layout();
  const Array sums = dense(out, layout);
  const Array terms = dense(in, layout);
  with_real_type(out.dtype, [&]<class T>(T) {
    const Slices<T> to{sums.data<T>(), sums.split(axis, layout)};
    const Slices<T> from{terms.data<T>(), terms.split(axis, layout)};
    if (is_worth_sorting(from.axes)) return add_sorted(gpu_, to, from, indices, out.dtype);
    add_in_turn(gpu_, to, from, indices.data<int64_t>());
  });
  if (sums.storage != out.storage) copy(out, sums);
}

}  // namespace hem::detail::cuda

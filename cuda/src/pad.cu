// Padding in any mode and on any axes, and its adjoint, `fold`. Both arrays are dense in one layout, and are seen as a
// stack of planes. The slowest axes, as long as they are not padded, count the planes: NCHW with H and W padded has
// N * C of them. In `pad`, a thread maps one padded offset to its source and copies that element. In `fold`, a thread
// sums all the padded elements that read one input element. Either does so in several planes, and for a Vec of four
// where the fastest axis is not padded and the alignment allows it.

#include <algorithm>
#include <cstdlib>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The axes of a plane, fastest first. If the slowest axis is padded, or is the only one, the whole array is one plane.
struct PlaneAxes {
  PlaneAxes(const PadMap& map, const Shape& layout) : axes(map.merged(layout)) {
    std::ranges::reverse(axes);
    if (axes.size() == 1 || !axes.back().is_identity()) return;
    planes = axes.back().size;
    axes.pop_back();
  }

  // The length of the runs of elements that are adjacent both before and after padding.
  int64_t run_length() const { return axes[0].is_identity() ? axes[0].size : 1; }

  // Whether 32 bits will do within a plane. An AxisMap works with up to four times an axis's length.
  bool is_small() const {
    constexpr double limit = 1 << 28;
    double reach = 1;
    for (const AxisMap& axis : axes)
      reach *= static_cast<double>(std::max({int64_t{1}, axis.size, axis.padded, std::abs(axis.before)}));
    return reach <= limit;
  }

  std::vector<AxisMap> axes;
  int64_t planes = 1;
};

// The index map between a plane of the input and a plane of the padded array, counted in Vecs.
template <class Index>
struct PlaneMap {
  PlaneMap(const PlaneAxes& plane, int width) : planes(plane.planes) {
    for (AxisMap axis : plane.axes) {
      if (rank == 0 && width > 1) axis = AxisMap::identity(axis.size / width);
      axes[rank++] = {.size = Index(axis.size),
                      .padded = Index(axis.padded),
                      .before = Index(axis.before),
                      .start = Index(axis.start),
                      .length = Index(axis.length),
                      .mode = axis.mode};
      plane_size *= Index(axis.size);
      padded_size *= Index(axis.padded);
    }
  }

  // The input element that a padded one reads, or -1 for the fill value.
  HEM_PORTABLE Index source(Index index) const {
    Index offset = 0;
    Index stride = 1;
    HEM_NO_UNROLL
    for (int axis = 0; axis < rank; ++axis) {
      const Index position = axes[axis].source(take(index, axes[axis].padded));
      if (position < 0) return -1;
      offset += position * stride;
      stride *= axes[axis].size;
    }
    return offset;
  }

  // The offset of the n-th padded element that reads an input element. It also sets `count` to the number of such
  // readers. The offset is only meaningful if n is less than that.
  HEM_PORTABLE Index reader(Index index, Index n, Index& count) const {
    Index offset = 0;
    Index stride = 1;
    count = 1;
    HEM_NO_UNROLL
    for (int axis = 0; axis < rank && count > 0; ++axis) {
      const auto readers = axes[axis].readers(take(index, axes[axis].size));
      count *= readers.count();
      offset += readers[readers.count() > 1 ? take(n, readers.count()) : 0] * (count > 0 ? stride : 0);
      stride *= axes[axis].padded;
    }
    return offset;
  }

  // `unravel`, in the width of an Index.
  HEM_PORTABLE static Index take(Index& index, Index size) {
    using Unsigned = std::make_unsigned_t<Index>;
    const Index flat = index;
    index = Index(Unsigned(flat) / Unsigned(size));
    return flat - index * size;
  }

  int64_t planes;
  Index plane_size = 1;
  Index padded_size = 1;
  int rank = 0;
  BasicAxisMap<Index> axes[max_rank];
};

// Enough planes for each thread to keep 16 or 32 bytes of loads in flight. More would cost registers, and so threads. A
// plane that needs 64 bits fills the GPU by itself.
template <class V, class Index>
constexpr int planes_per_thread = sizeof(Index) > 4 ? 1
                                  : V::width > 1    ? 2
                                                    : 4;

template <class V, class Index, int PerThread = planes_per_thread<V, Index>>
void pad_planes(const Gpu& gpu, V* out, const V* in, const PlaneMap<Index>& map, V fill) {
  launch_planes<PerThread>(
      gpu, map.planes, map.padded_size, [=] HEM_DEVICE(int64_t offset, const Planes<PerThread>& planes) {
        const Index source = map.source(Index(offset));
        // All loads come first, or each would wait for the store before it.
        V values[PerThread] = {};
        planes.for_each([&](int slot, int64_t plane) {
          values[slot] = fill;
          if (source >= 0) values[slot] = in[plane * map.plane_size + source];
        });
        planes.for_each([&](int slot, int64_t plane) { out[plane * map.padded_size + offset] = values[slot]; });
      });
}

// Each input element gathers its own sum in a fixed order, so no atomics are needed and the result is deterministic.
template <class V, class Index, int PerThread = planes_per_thread<V, Index>>
void fold_planes(const Gpu& gpu, V* out, const V* padded, const PlaneMap<Index>& map) {
  launch_planes<PerThread>(
      gpu, map.planes, map.plane_size, [=] HEM_DEVICE(int64_t offset, const Planes<PerThread>& planes) {
        V sums[PerThread] = {};
        for (Index n = 0, readers = 1; n < readers; ++n) {
          const Index reader = map.reader(Index(offset), n, readers);
          if (readers == 0) break;
          planes.for_each([&](int slot, int64_t plane) { sums[slot] += padded[plane * map.padded_size + reader]; });
        }
        planes.for_each([&](int slot, int64_t plane) { out[plane * map.plane_size + offset] = sums[slot]; });
      });
}

template <class Body>
void with_plane_map(const PlaneAxes& plane, int width, const Body& body) {
  if (plane.is_small()) return body(PlaneMap<std::int32_t>(plane, width));
  body(PlaneMap<int64_t>(plane, width));
}

}  // namespace

void CudaBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  const PlaneAxes plane(map, layout);
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    with_vec<Bits>(plane.run_length(), {out.data(), in.data()}, [&]<class V>(V) {
      const V fill = V::broadcast(bits_of<Bits>(map.fill, out.dtype));
      with_plane_map(plane, V::width,
                     [&](const auto& plane_map) { pad_planes(gpu_, out.data<V>(), in.data<V>(), plane_map, fill); });
    });
  });
}

void CudaBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  const PlaneAxes plane(map, layout);
  with_real_vec(out.dtype, plane.run_length(), {out.data(), padded.data()}, [&]<class V>(V) {
    with_plane_map(plane, V::width,
                   [&](const auto& plane_map) { fold_planes(gpu_, out.data<V>(), padded.data<V>(), plane_map); });
  });
}

}  // namespace hem::detail::cuda

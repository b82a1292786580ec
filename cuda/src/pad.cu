// Padding in any mode and on any axes, and its adjoint, `fold`. Both arrays are dense in one layout, and are seen as a
// stack of planes. The slowest axes, as long as they are not padded, count the planes: NCHW with H and W padded has N *
// C of them. In `pad`, a thread maps one padded offset to its source and copies that element. In `fold`, a thread sums
// all the padded elements that read one input element. Either does so in several planes, and for a Vec of four where
// the fastest axis is not padded and the alignment allows it.

#include <algorithm>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The index map between a plane of the input and a plane of the padded array, with the fastest axis first. If the
// slowest axis is padded, or is the only axis, the whole array is one plane.
struct PlaneMap {
  PlaneMap(const PadMap& map, const Shape& layout) {
    const std::vector<AxisMap> merged = map.merged(layout);
    const bool has_planes = merged.size() > 1 && merged.front().is_identity();
    planes = has_planes ? merged.front().size : 1;
    rank = static_cast<int>(std::reverse_copy(merged.begin() + (has_planes ? 1 : 0), merged.end(), axes) - axes);
    for (int axis = 0; axis < rank; ++axis) {
      plane_size *= axes[axis].size;
      padded_size *= axes[axis].padded;
    }
  }

  // The length of the runs of elements that are adjacent both before and after padding.
  int64_t run_length() const { return axes[0].is_identity() ? axes[0].size : 1; }

  // The same map, counted in Vecs of `width` elements.
  PlaneMap in_vecs_of(int width) const {
    PlaneMap result = *this;
    if (width > 1) result.axes[0] = AxisMap::identity(axes[0].size / width);
    result.plane_size /= width;
    result.padded_size /= width;
    return result;
  }

  // The input element that a padded one reads, or -1 for the fill value.
  HEM_PORTABLE int64_t source(int64_t index) const {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t position = axes[axis].source(unravel(index, axes[axis].padded));
      if (position < 0) return -1;
      offset += position * stride;
      stride *= axes[axis].size;
    }
    return offset;
  }

  // The offset of the n-th padded element that reads an input element. It also sets `count` to the number of such
  // readers. The offset is only meaningful if n is less than that.
  HEM_PORTABLE int64_t reader(int64_t index, int64_t n, int64_t& count) const {
    int64_t offset = 0;
    int64_t stride = 1;
    count = 1;
    for (int axis = 0; axis < rank && count > 0; ++axis) {
      const Readers readers = axes[axis].readers(unravel(index, axes[axis].size));
      count *= readers.count();
      offset += readers[readers.count() > 1 ? unravel(n, readers.count()) : 0] * (count > 0 ? stride : 0);
      stride *= axes[axis].padded;
    }
    return offset;
  }

  int64_t planes;
  int64_t plane_size = 1;
  int64_t padded_size = 1;
  int rank;
  AxisMap axes[max_rank];
};

// Picks the number of planes for each thread, and calls `body` with a Planes of that size. It takes enough to keep 64
// bytes of loads in flight, but at most 16, and just one if the array is a single plane.
template <class V, class Body>
void with_planes(const PlaneMap& map, const Body& body) {
  if (map.planes == 1) return body(Planes<1>{});
  body(Planes<(sizeof(V) > 4 ? 64 / sizeof(V) : 16)>{});
}

template <int PerThread, class V>
void pad_planes(const Gpu& gpu, V* out, const V* in, const PlaneMap& map, V fill) {
  launch_planes<PerThread>(
      gpu, map.planes, map.padded_size, [=] HEM_PORTABLE(int64_t offset, const Planes<PerThread>& planes) {
        const int64_t source = map.source(offset);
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
template <int PerThread, class V>
void fold_planes(const Gpu& gpu, V* out, const V* padded, const PlaneMap& map) {
  launch_planes<PerThread>(
      gpu, map.planes, map.plane_size, [=] HEM_PORTABLE(int64_t offset, const Planes<PerThread>& planes) {
        V sums[PerThread] = {};
        for (int64_t n = 0, readers = 1; n < readers; ++n) {
          const int64_t reader = map.reader(offset, n, readers);
          if (readers == 0) break;
          planes.for_each([&](int slot, int64_t plane) { sums[slot] += padded[plane * map.padded_size + reader]; });
        }
        planes.for_each([&](int slot, int64_t plane) { out[plane * map.plane_size + offset] = sums[slot]; });
      });
}

}  // namespace

void CudaBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  const PlaneMap plane_map(map, layout);
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    with_vec<Bits>(plane_map.run_length(), {out.data(), in.data()}, [&]<class V>(V) {
      with_planes<V>(plane_map, [&]<int PerThread>(Planes<PerThread>) {
        pad_planes<PerThread>(gpu_, out.data<V>(), in.data<V>(), plane_map.in_vecs_of(V::width),
                              V::broadcast(bits_of<Bits>(map.fill, out.dtype)));
      });
    });
  });
}

void CudaBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  const PlaneMap plane_map(map, layout);
  with_real_vec(out.dtype, plane_map.run_length(), {out.data(), padded.data()}, [&]<class V>(V) {
    with_planes<V>(plane_map, [&]<int PerThread>(Planes<PerThread>) {
      fold_planes<PerThread>(gpu_, out.data<V>(), padded.data<V>(), plane_map.in_vecs_of(V::width));
    });
  });
}

}  // namespace hem::detail::cuda

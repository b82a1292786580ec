#include <algorithm>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The maps of two dense arrays with one layout, fastest axis first. An unpadded slowest axis counts the planes.
struct Maps {
  Maps(const PadMap& map, const Shape& layout) {
    const std::vector<AxisMap> merged = map.merged(layout);
    const bool has_planes = merged.size() > 1 && merged.front().is_identity();
    planes = has_planes ? merged.front().size : 1;
    rank = static_cast<int>(std::reverse_copy(merged.begin() + (has_planes ? 1 : 0), merged.end(), axes) - axes);
    for (int axis = 0; axis < rank; ++axis) {
      plane_size *= axes[axis].size;
      padded_size *= axes[axis].padded;
    }
  }

  // The elements that stay together.
  int64_t run() const { return axes[0].is_identity() ? axes[0].size : 1; }

  Maps in_vecs_of(int width) const {
    Maps maps = *this;
    if (width > 1) maps.axes[0] = AxisMap::identity(axes[0].size / width);
    maps.plane_size /= width;
    maps.padded_size /= width;
    return maps;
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

  // The n-th padded element that reads an input element. It also counts those readers; n must be less than that.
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

// Calls `body` with as many planes to a thread as keep 64 bytes in flight, or with the only one.
template <class V, class Body>
void with_planes(const Maps& maps, const Body& body) {
  if (maps.planes == 1) return body(Planes<1>{});
  body(Planes<(sizeof(V) > 4 ? 64 / sizeof(V) : 16)>{});
}

template <int PerThread, class V>
void pad_planes(const Gpu& gpu, V* out, const V* in, const Maps& maps, V fill) {
  launch_planes<PerThread>(
      gpu, maps.planes, maps.padded_size, [=] HEM_PORTABLE(int64_t place, const Planes<PerThread>& planes) {
        const int64_t source = maps.source(place);
        // All loads come first, or each would wait for the store before it.
        V values[PerThread] = {};
        planes.for_each([&](int slot, int64_t plane) {
          values[slot] = fill;
          if (source >= 0) values[slot] = in[plane * maps.plane_size + source];
        });
        planes.for_each([&](int slot, int64_t plane) { out[plane * maps.padded_size + place] = values[slot]; });
      });
}

// Each element gathers its own sum, so no atomics are needed and the bits never vary.
template <int PerThread, class V>
void fold_planes(const Gpu& gpu, V* out, const V* padded, const Maps& maps) {
  launch_planes<PerThread>(
      gpu, maps.planes, maps.plane_size, [=] HEM_PORTABLE(int64_t place, const Planes<PerThread>& planes) {
        V sums[PerThread] = {};
        for (int64_t n = 0, readers = 1; n < readers; ++n) {
          const int64_t offset = maps.reader(place, n, readers);
          if (readers == 0) break;
          planes.for_each([&](int slot, int64_t plane) { sums[slot] += padded[plane * maps.padded_size + offset]; });
        }
        planes.for_each([&](int slot, int64_t plane) { out[plane * maps.plane_size + place] = sums[slot]; });
      });
}

}  // namespace

void CudaBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  const Maps maps(map, layout);
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    with_vec<Bits>(maps.run(), {out.data(), in.data()}, [&]<class V>(V) {
      with_planes<V>(maps, [&]<int PerThread>(Planes<PerThread>) {
        pad_planes<PerThread>(gpu_, out.data<V>(), in.data<V>(), maps.in_vecs_of(V::width),
                              V::broadcast(bits_of<Bits>(map.fill, out.dtype)));
      });
    });
  });
}

void CudaBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  const Maps maps(map, layout);
  with_real_vec(out.dtype, maps.run(), {out.data(), padded.data()}, [&]<class V>(V) {
    with_planes<V>(maps, [&]<int PerThread>(Planes<PerThread>) {
      fold_planes<PerThread>(gpu_, out.data<V>(), padded.data<V>(), maps.in_vecs_of(V::width));
    });
  });
}

}  // namespace hem::detail::cuda

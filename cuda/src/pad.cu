#include <algorithm>
#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

// The maps of two dense arrays with one layout, fastest axis first.
struct Maps {
  Maps(const PadMap& map, const Shape& layout) {
    const std::vector<AxisMap> merged = map.merged(layout);
    rank = static_cast<int>(merged.size());
    std::reverse_copy(merged.begin(), merged.end(), axes);
  }

  // The input element that a padded one reads, or -1 for the fill value.
  HEM_PORTABLE int64_t source(int64_t index) const {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t position = axes[axis].source(split_off(index, axes[axis].padded));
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
      const Readers readers = axes[axis].readers(split_off(index, axes[axis].size));
      count *= readers.count();
      offset += readers[readers.count() > 1 ? split_off(n, readers.count()) : 0] * (count > 0 ? stride : 0);
      stride *= axes[axis].padded;
    }
    return offset;
  }

  int rank;
  AxisMap axes[max_rank];
};

template <class Bits>
void pad_bits(const Gpu& gpu, Bits* out, const Bits* in, int64_t count, const Maps& maps, Bits fill) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    const int64_t source = maps.source(index);
    out[index] = source < 0 ? fill : in[source];
  });
}

// Each element gathers its own sum, so no atomics are needed and the bits never vary.
template <class T>
void fold_sums(const Gpu& gpu, T* out, const T* padded, int64_t count, const Maps& maps) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t index) {
    T sum = 0;
    for (int64_t n = 0, readers = 1; n < readers; ++n) {
      const int64_t offset = maps.reader(index, n, readers);
      if (readers > 0) sum += padded[offset];
    }
    out[index] = sum;
  });
}

}  // namespace

void CudaBackend::pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    pad_bits(gpu_, out.data<Bits>(), in.data<Bits>(), out.numel(), Maps(map, layout),
             bits_of<Bits>(map.fill, out.dtype));
  });
}

void CudaBackend::fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) {
  with_real_type(out.dtype,
                 [&]<class T>(T) { fold_sums(gpu_, out.data<T>(), padded.data<T>(), out.numel(), Maps(map, layout)); });
}

}  // namespace hem::detail::cuda

// index_select, on arrays of any strides. A thread copies a quad along the output's fastest axis. For an index out of
// range it writes zero and leaves a Fault.

#include "cuda/src/fault.hpp"
#include "cuda/src/walk.hpp"

namespace hem::detail::cuda {
namespace {

// In the walk, the input stays on its first slice, and the indices move only from slice to slice.
enum Side : std::uint8_t { To, From, Indices };

template <class Bits>
struct GatherKernel {
  HEM_DEVICE void operator()(int64_t thread) const {
    const auto stop = walk.stop<vec_width>(thread);
    const Bits* first = in + stop.offsets[From];
    const int64_t* picks = indices + stop.offsets[Indices];
    Quad<Bits> values{};
    if (walk.stride(Indices) != 0) {
      values = Quad<Bits>::from_lanes([&](int lane) {
        return lane < stop.count && accepts(picks[lane]) ? first[picks[lane] * slice_stride] : Bits{};
      });
    } else if (accepts(*picks)) {
      values = load_quad(first + *picks * slice_stride, stop.count, walk.stride(From));
    }
    store_quad(out + stop.offsets[To], values, stop.count, walk.stride(To));
  }

  HEM_DEVICE bool accepts(int64_t index) const {
    if (index >= 0 && index < slices) return true;
    note_bad_index(*fault, op, index, slices);
    return false;
  }

  Bits* out;
  const Bits* in;
  const int64_t* indices;
  int64_t slices;
  int64_t slice_stride;
  Fault* fault;
  const char* op;
  Walk<3> walk;
};

}  // namespace

void CudaBackend::index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) {
  Shape in_strides = in.strides;
  in_strides[axis] = 0;
  Shape index_strides = Shape::filled(out.rank(), 0);
  index_strides[axis] = 1;
  const Walk<3> walk(out.shape, out.layout(), {&out.strides, &in_strides, &index_strides});
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    launch(gpu_, walk.stops(vec_width),
           GatherKernel<Bits>{.out = out.data<Bits>(),
                              .in = in.data<Bits>(),
                              .indices = indices.data<int64_t>(),
                              .slices = in.shape[axis],
                              .slice_stride = in.strides[axis],
                              .fault = fault_,
                              .op = op,
                              .walk = walk});
  });
}

}  // namespace hem::detail::cuda

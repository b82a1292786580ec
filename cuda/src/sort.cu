// A merge sort of each row. In a pass, a thread finds the place of one entry, by counting those before it in the sorted
// runs that its own is merged with. Only the first `kept` of a run are carried on, which makes `topk` cheap.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/sorting.hpp"

namespace hem::detail::cuda {
namespace {

constexpr int64_t ways = 8;

// The entries are places in their row. `in` is null in the first pass, where each is a run of its own.
template <class T>
struct MergePass {
  HEM_DEVICE void operator()(int64_t row) const {
    const int64_t position = unravel(row, length);
    if (position % run >= kept) return;
    const auto entry = [&](int64_t at) { return in == nullptr ? at : in[row * length + at]; };
    const auto key = [&](int64_t place) { return sort_key(values[row * length + place], descending); };
    const int64_t own = entry(position);
    const auto own_key = key(own);
    const int64_t first = position - position % (ways * run);
    int64_t rank = 0;
    for (int64_t begin = first; begin < lesser(first + ways * run, length); begin += run) {
      int64_t low = begin;
      for (int64_t high = lesser(begin + lesser(run, kept), length); low < high;) {
        const int64_t middle = (low + high) / 2;
        const int64_t other = entry(middle);
        if (key(other) == own_key ? other < own : key(other) < own_key) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      rank += low - begin;
    }
    if (rank < kept) out[row * out_length + first + rank] = own;
  }

  int64_t* out;
  int64_t out_length;
  const int64_t* in;
  const T* values;
  int64_t length;
  int64_t kept;
  int64_t run;
  bool descending;
};

}  // namespace

void CudaBackend::argsort(const Array& out, const Array& in, bool descending) {
  const int64_t length = in.shape[1];
  Array sorted;
  for (int64_t run = 1; run == 1 || run < length; run *= ways) {
    const Array merged = run * ways >= length ? out : out.empty_like(in.shape);
    with_compute_type(in.dtype, [&]<class T>(T) {
      launch(gpu_, in.numel(),
             MergePass<T>{.out = merged.data<int64_t>(),
                          .out_length = merged.shape[1],
                          .in = sorted.data<int64_t>(),
                          .values = in.data<T>(),
                          .length = length,
                          .kept = out.shape[1],
                          .run = run,
                          .descending = descending});
    });
    sorted = merged;
  }
}

}  // namespace hem::detail::cuda

// Running sums, running products and the recurrence that covers both. A thread goes along one piece of a line, and
// carries floats in double. A long sum is cut into pieces, each of which starts from the running sum of the totals
// before it. A product is never cut, since a piece of it may overflow where the whole does not.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

constexpr int64_t piece_length = 64;

template <class T>
struct ScanKernel {
  using Carried = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

  HEM_DEVICE void operator()(int64_t thread) const {
    int64_t outer = thread;
    const int64_t column = unravel(outer, axes.inner);
    const int64_t piece = unravel(outer, pieces);
    Carried value = terms == nullptr ? 1 : piece > 0 && out != nullptr ? totals[thread - axes.inner] : 0;
    const int64_t end = piece + 1 == pieces ? axes.length : (piece + 1) * piece_length;
    for (int64_t step = piece * piece_length; step < end; ++step) {
      const int64_t at = (outer * axes.length + (reverse ? axes.length - 1 - step : step)) * axes.inner + column;
      if (factors != nullptr) value *= factors[at];
      if (terms != nullptr) value += terms[at];
      if (out != nullptr) out[at] = static_cast<T>(value);
    }
    if (out == nullptr) totals[thread] = value;
  }

  T* out;  // null to write the pieces' totals instead
  Carried* totals;
  const T* factors;
  const T* terms;
  AxisSplit axes;
  int64_t pieces;
  bool reverse;
};

}  // namespace

void CudaBackend::scan(const Array& out, const Array& factors, const Array& terms, AxisSplit axes, bool reverse) {
  const int64_t pieces = factors.defined() || axes.length <= 4 * piece_length ? 1 : ceil_div(axes.length, piece_length);
  const int64_t threads = axes.outer * pieces * axes.inner;
  with_compute_type(out.dtype, [&]<class T>(T) {
    const auto run = [&](const Array& results, const Array& totals) {
      using Kernel = ScanKernel<T>;
      launch(gpu_, threads,
             Kernel{results.data<T>(), totals.data<typename Kernel::Carried>(), factors.data<T>(), terms.data<T>(),
                    axes, pieces, reverse});
    };
    if (pieces == 1) return run(out, {});
    const Array totals = Array::empty({threads}, std::is_integral_v<T> ? DType::Int64 : DType::Float64, gpu_.device());
    const Array running = totals.empty_like();
    run({}, totals);
    scan(running, {}, totals, {.outer = axes.outer, .length = pieces, .inner = axes.inner}, /*reverse=*/false);
    run(out, running);
  });
}

}  // namespace hem::detail::cuda

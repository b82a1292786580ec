// Layer norm. The threads share out the rows. In the backward pass, each span of rows adds up its own share of the
// parameters' gradients, and the shares are then summed in order.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/normalization_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

constexpr int64_t layer_norm_cost = 2;

void CpuBackend::layer_norm(const Array& out, const Array& in, const LayerNorm& norm) {
  const int64_t length = in.shape[1];
  with_real_type(in.dtype, [&]<class T>(T) {
    parallel_for(in.shape[0], length * layer_norm_cost, [&](int64_t first, int64_t last) {
      normalization_kernels<T>().layer_norm(
          out.data<T>() + first * length, norm.mean.data<T>() + first, norm.inverse_std.data<T>() + first,
          {.in = in.data<T>() + first * length, .rows = last - first, .length = length}, norm.weight.data<T>(),
          norm.bias.data<T>(), T(norm.eps));
    });
  });
}

void CpuBackend::layer_norm_backward(const Array& out, const Array& parameter_grads, const Array& grad, const Array& in,
                                     const LayerNorm& norm) {
  constexpr int64_t least_spans = 8;
  constexpr int64_t most_span_rows = 64;
  const int64_t rows = in.shape[0];
  const int64_t length = in.shape[1];
  const int64_t span_rows = std::min(ceil_div(rows, least_spans), most_span_rows);
  const int64_t spans = ceil_div(rows, span_rows);
  const Array shares = parameter_grads.defined() ? in.empty_like({spans, 2, length}) : Array{};
  with_real_type(in.dtype, [&]<class T>(T) {
    parallel_for(spans, span_rows * length * layer_norm_cost, [&](int64_t first, int64_t last) {
      for (int64_t span = first; span < last; ++span) {
        const int64_t row = span * span_rows;
        T* share = shares.defined() ? shares.data<T>() + span * 2 * length : nullptr;
        if (share != nullptr) std::fill_n(share, 2 * length, T(0));
        normalization_kernels<T>().layer_norm_backward(out.defined() ? out.data<T>() + row * length : nullptr, share,
                                                       {.in = in.data<T>() + row * length,
                                                        .grad = grad.data<T>() + row * length,
                                                        .rows = std::min(span_rows, rows - row),
                                                        .length = length,
                                                        .mean = norm.mean.data<T>() + row,
                                                        .scale = norm.inverse_std.data<T>() + row},
                                                       norm.weight.data<T>());
      }
    });
  });
  if (shares.defined()) reduce(ReduceOp::Sum, parameter_grads.reshaped({1, 2, length}), shares);
}

}  // namespace hem::detail::cpu

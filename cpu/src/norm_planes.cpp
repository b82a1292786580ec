// The passes of the norms over a row-major array. Each plane, which is one channel of one sample, is a row for the
// kernels. Planes that share a statistic have their sums combined in double and in order.

#include "cpu/src/norm_planes.hpp"

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/normalization_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu::planes {
namespace {

int64_t plane_count(const Array& in) { return in.shape[0] * in.shape[1]; }

// Calls `body(rows, plane, statistic)` for runs of planes whose statistics follow one another, from those two on.
template <class T, class Body>
void for_each_run(const Array& in, const Array& grad, const Normalization& norm, const Body& body) {
  const int64_t length = in.numel() / plane_count(in);
  const int64_t statistics = norm.mean.defined() ? norm.mean.numel() : plane_count(in);
  parallel_for(plane_count(in), length + max_lanes, [&](int64_t first, int64_t last) {
    for (int64_t plane = first; plane < last;) {
      const int64_t statistic = plane % statistics;
      const auto from = [](const Array& array, int64_t at) { return array.defined() ? array.data<T>() + at : nullptr; };
      const NormRows<T> rows{.in = from(in, plane * length),
                             .grad = from(grad, plane * length),
                             .rows = std::min(last - plane, statistics - statistic),
                             .length = length,
                             .mean = from(norm.mean, statistic),
                             .scale = from(norm.scale, statistic),
                             .shift = from(norm.shift, statistic),
                             .rectifier = norm.rectifier()};
      body(rows, plane, statistic);
      plane += rows.rows;
    }
  });
}

constexpr int64_t merge_cost = 16;

}  // namespace

void moments(const Array& mean, const Array& variance, const Array& in) {
  const int64_t planes = plane_count(in);
  const int64_t length = in.numel() / planes;
  const int64_t statistics = mean.numel();
  with_real_type(in.dtype, [&]<class T>(T) {
    const Scratch<T> scratch(3 * planes);
    T* pivots = scratch.data();
    T* sums = pivots + planes;
    T* square_sums = sums + planes;
    for_each_run<T>(in, /*grad=*/{}, /*norm=*/{}, [&](const NormRows<T>& rows, int64_t plane, int64_t /*statistic*/) {
      normalization_kernels<T>().row_moment_sums(pivots + plane, sums + plane, square_sums + plane, rows);
    });
    parallel_for(statistics, planes / statistics * merge_cost,
                 [&, means = mean.data<T>(), variances = variance.data<T>()](int64_t first, int64_t last) {
                   for (int64_t statistic = first; statistic < last; ++statistic) {
                     Moments total;
                     for (int64_t plane = statistic; plane < planes; plane += statistics)
                       total.add(static_cast<double>(length), pivots[plane], sums[plane], square_sums[plane]);
                     total.store(means[statistic], variances[statistic]);
                   }
                 });
  });
}

void normalize(const Array& out, const Array& in, const Normalization& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    for_each_run<T>(in, /*grad=*/{}, norm, [&](const NormRows<T>& rows, int64_t plane, int64_t /*statistic*/) {
      normalization_kernels<T>().normalize_rows(out.data<T>() + plane * rows.length, rows);
    });
  });
  if (const Activation* activation = norm.other_activation()) activate(out, *activation);
}

void gradient_sums(const Array& sum, const Array& centred_sum, const Array& grad, const Array& in,
                   const Normalization& norm) {
  const int64_t parts = plane_count(in) / sum.numel();
  const auto for_each_plane = [&](const Array& total) {
    return parts == 1 ? total : in.empty_like({parts, total.shape[1]});
  };
  const Array sums = for_each_plane(sum);
  const Array centred_sums = for_each_plane(centred_sum);
  with_real_type(in.dtype, [&]<class T>(T) {
    for_each_run<T>(in, grad, norm, [&](const NormRows<T>& rows, int64_t plane, int64_t /*statistic*/) {
      normalization_kernels<T>().row_gradient_sums(sums.data<T>() + plane, centred_sums.data<T>() + plane, rows);
    });
  });
  if (parts == 1) return;
  cpu_backend().reduce(ReduceOp::Sum, sum, sums);
  cpu_backend().reduce(ReduceOp::Sum, centred_sum, centred_sums);
}

void normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                        const Array& slope, const Array& offset) {
  with_real_type(in.dtype, [&]<class T>(T) {
    for_each_run<T>(in, grad, norm, [&](const NormRows<T>& rows, int64_t plane, int64_t statistic) {
      normalization_kernels<T>().normalize_rows_backward(out.data<T>() + plane * rows.length, rows,
                                                         slope.data<T>() + statistic, offset.data<T>() + statistic);
    });
  });
}

}  // namespace hem::detail::cpu::planes

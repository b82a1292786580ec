// The passes over the input that all norms share. The input is channels-last, seen as (instances, rows, channels),
// where an instance is a sample or the whole batch and the rows are its pixels. There is one statistic for each channel
// of each instance. The moments and the sums of the backward pass are sums over the rows, in double. Each is split
// among several threads, of which thread s takes rows s, s + splits and so on for one Vec of channels, and a block
// reduction then adds the partial sums. Normalising and its backward pass are elementwise, with one Vec for each
// thread. A row-major input has the same rows in another order, and its threads take one channel each.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// Converts between indices into the (instances, rows, columns) input and into the (instances, columns) statistics. A
// column is one Vec of channels.
struct NormIndexer {
  NormIndexer(const Array& in, const Array& per_channel, int width)
      : columns(per_channel.shape[1] / width),
        rows(in.numel() / per_channel.numel()),
        statistics(per_channel.numel() / width),
        plane_size(has_planes(in) ? in.numel() / (in.shape[0] * in.shape[1]) : 1) {}

  HEM_PORTABLE int64_t first_element(int64_t statistic) const {
    const int64_t column = unravel(statistic, columns);
    return statistic * rows * columns + column * plane_size;
  }

  // From the first element of a statistic to that of `row`.
  HEM_PORTABLE int64_t row_offset(int64_t row) const {
    const int64_t pixel = plane_size == 1 ? 0 : unravel(row, plane_size);
    return row * columns * plane_size + pixel;
  }

  HEM_PORTABLE int64_t statistic(int64_t element) const {
    int64_t instance = element;
    unravel(instance, rows * columns);
    if (plane_size > 1) unravel(element, plane_size);
    return instance * columns + unravel(element, columns);
  }

  int64_t columns;
  int64_t rows;
  int64_t statistics;
  int64_t plane_size;  // the rows of one channel that are adjacent in memory
};

// How many channels are adjacent in memory.
int64_t channel_run(const Array& in) { return has_planes(in) ? 1 : in.shape[1]; }

// The coefficients of y = (x - mean) * scale + shift for one Vec of channels, and any ReLU after it.
template <class V>
struct Affine {
  HEM_PORTABLE auto centred(const V& x, int lane) const { return x[lane] - mean[lane]; }
  // The fma is explicit so that the forward and backward passes round alike, and so agree on which values the ReLU lets
  // through.
  HEM_PORTABLE auto scaled(const V& x, int lane) const { return std::fma(centred(x, lane), scale[lane], shift[lane]); }
  HEM_PORTABLE auto relu_gated(typename V::Lane value, const V& x, int lane) const {
    return rectifier.backward(value, scaled(x, lane));
  }

  V mean;
  V scale;
  V shift;
  Rectifier rectifier;
};

template <class V>
struct AffineArrays {
  explicit AffineArrays(const Normalization& norm)
      : mean(norm.mean.data<V>()),
        scale(norm.scale.data<V>()),
        shift(norm.shift.data<V>()),
        rectifier(norm.rectifier()) {}

  HEM_PORTABLE Affine<V> operator[](int64_t at) const {
    return {.mean = mean[at], .scale = scale[at], .shift = shift[at], .rectifier = rectifier};
  }

  const V* mean;
  const V* scale;
  const V* shift;
  Rectifier rectifier;
};

// For each channel of a Vec, the running sums of `term` and of `term * factor`.
template <class V>
struct SumPair {
  HEM_PORTABLE void add(int lane, double term, double factor) {
    terms[lane] += term;
    products[lane] += term * factor;
  }

  double terms[V::width] = {};
  double products[V::width] = {};
};

// The terms of the moments: d and d * d, where d is the distance of x from the value in the first row. Summing x itself
// would let a large mean swamp a small variance.
template <class V>
struct MomentTerms {
  const V* in;

  HEM_PORTABLE V prepare(int64_t /*statistic*/, int64_t first_element) const { return in[first_element]; }
  HEM_PORTABLE void add(SumPair<V>& sums, const V& origin, int64_t element) const {
    const V x = in[element];
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane) {
      const double distance = static_cast<double>(x[lane]) - origin[lane];
      sums.add(lane, distance, distance);
    }
  }
};

// The terms of the backward sums: g and g * (x - mean), where g is the gradient after passing back through any ReLU.
template <class V>
struct GradientTerms {
  AffineArrays<V> affines;
  const V* in;
  const V* grad;

  HEM_PORTABLE Affine<V> prepare(int64_t statistic, int64_t /*first_element*/) const { return affines[statistic]; }
  HEM_PORTABLE void add(SumPair<V>& sums, const Affine<V>& affine, int64_t element) const {
    const V x = in[element];
    const V upstream = grad[element];
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane)
      sums.add(lane, affine.relu_gated(upstream[lane], x, lane), affine.centred(x, lane));
  }
};

// Sums `terms` over the rows. The result is Float64 (2, instances * channels, 1): the first sum of every SumPair, and
// then the second. Each thread calls `terms.prepare` once, to load what is the same in all rows, and `terms.add` for
// each of its rows.
template <class V, class Terms>
Array sum_terms(const Gpu& gpu, const NormIndexer& indexer, const Terms& terms) {
  const int64_t splits = split_count(indexer.statistics, indexer.rows);
  Array partial = Array::empty({2, indexer.statistics * V::width, splits}, DType::Float64, gpu.device());
  auto* results = partial.data<double>();
  launch(gpu, indexer.statistics * splits, [=] HEM_PORTABLE(int64_t thread) {
    // Adjacent threads read adjacent elements.
    const bool rows_adjoin = indexer.plane_size > 1;
    const int64_t fastest = unravel(thread, rows_adjoin ? splits : indexer.statistics);
    const int64_t split = rows_adjoin ? fastest : thread;
    const int64_t statistic = rows_adjoin ? thread : fastest;
    const int64_t first = indexer.first_element(statistic);
    const auto prepared = terms.prepare(statistic, first);
    SumPair<V> sums;
    for (int64_t row = split; row < indexer.rows; row += splits)
      terms.add(sums, prepared, first + indexer.row_offset(row));
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane) {
      results[(statistic * V::width + lane) * splits + split] = sums.terms[lane];
      results[((indexer.statistics + statistic) * V::width + lane) * splits + split] = sums.products[lane];
    }
  });
  if (splits == 1) return partial;
  Array totals = partial.empty_like({2, indexer.statistics * V::width, 1});
  gpu.sum_segments(totals.data<double>(), results, totals.numel(), splits);
  return totals;
}

template <class T>
void finish_moments(const Gpu& gpu, T* mean, T* variance, const T* in, const double* sums, const NormIndexer& indexer) {
  launch(gpu, indexer.statistics, [=] HEM_PORTABLE(int64_t statistic) {
    const auto rows = static_cast<double>(indexer.rows);
    const double distance = sums[statistic] / rows;
    mean[statistic] = static_cast<T>(in[indexer.first_element(statistic)] + distance);
    variance[statistic] =
        static_cast<T>(greater(sums[indexer.statistics + statistic] / rows - distance * distance, 0.0));
  });
}

template <class T>
void finish_sums(const Gpu& gpu, T* sum, T* centred_sum, const double* sums, int64_t statistics) {
  launch(gpu, statistics, [=] HEM_PORTABLE(int64_t statistic) {
    sum[statistic] = static_cast<T>(sums[statistic]);
    centred_sum[statistic] = static_cast<T>(sums[statistics + statistic]);
  });
}

template <class V>
void launch_normalize(const Gpu& gpu, V* out, const V* in, const AffineArrays<V>& affines, const NormIndexer& indexer) {
  launch(gpu, indexer.statistics * indexer.rows, [=] HEM_PORTABLE(int64_t element) {
    const V x = in[element];
    const Affine<V> affine = affines[indexer.statistic(element)];
    out[element] = V::from_lanes([&](int lane) { return affine.rectifier(affine.scaled(x, lane)); });
  });
}

template <class V>
void launch_normalize_backward(const Gpu& gpu, V* out, const GradientTerms<V>& terms, const V* slopes, const V* offsets,
                               const NormIndexer& indexer) {
  launch(gpu, indexer.statistics * indexer.rows, [=] HEM_PORTABLE(int64_t element) {
    const V x = terms.in[element];
    const V upstream = terms.grad[element];
    const int64_t statistic = indexer.statistic(element);
    const Affine<V> affine = terms.affines[statistic];
    const V slope = slopes[statistic];
    const V offset = offsets[statistic];
    out[element] = V::from_lanes([&](int lane) {
      return affine.relu_gated(upstream[lane], x, lane) * affine.scale[lane] + affine.centred(x, lane) * slope[lane] +
             offset[lane];
    });
  });
}

template <class Body>
void with_norm_vec(const Array& in, const Array& grad, const Normalization& norm, const Body& body) {
  with_real_vec(in.dtype, channel_run(in),
                {in.data(), grad.data(), norm.mean.data(), norm.scale.data(), norm.shift.data()}, body);
}

}  // namespace

void CudaBackend::channel_moments(const Array& mean, const Array& variance, const Array& in) {
  with_real_vec(in.dtype, channel_run(in), {in.data()}, [&]<class V>(V) {
    using T = typename V::Lane;
    const Array sums = sum_terms<V>(gpu_, NormIndexer(in, mean, V::width), MomentTerms<V>{in.data<V>()});
    finish_moments(gpu_, mean.data<T>(), variance.data<T>(), in.data<T>(), sums.data<double>(),
                   NormIndexer(in, mean, 1));
  });
}

void CudaBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  with_norm_vec(in, out, norm, [&]<class V>(V) {
    launch_normalize(gpu_, out.data<V>(), in.data<V>(), AffineArrays<V>(norm), NormIndexer(in, norm.mean, V::width));
  });
  if (const Activation* activation = norm.other_activation()) activate(out, *activation);
}

void CudaBackend::normalize_backward_sums(const Array& sum, const Array& centred_sum, const Array& passed,
                                          const Array& upstream, const Array& in, const Normalization& norm) {
  const Array grad = pass_back_through_activation(passed, upstream, in, norm);
  with_norm_vec(in, grad, norm, [&]<class V>(V) {
    using T = typename V::Lane;
    const Array sums = sum_terms<V>(gpu_, NormIndexer(in, sum, V::width),
                                    GradientTerms<V>{AffineArrays<V>(norm), in.data<V>(), grad.data<V>()});
    finish_sums(gpu_, sum.data<T>(), centred_sum.data<T>(), sums.data<double>(), sum.numel());
  });
}

// `out`, `slope` and `offset` each start at the beginning of an allocation, so their alignment needs no check.
void CudaBackend::normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                                     const Array& slope, const Array& offset) {
  with_norm_vec(in, grad, norm, [&]<class V>(V) {
    launch_normalize_backward(gpu_, out.data<V>(),
                              GradientTerms<V>{AffineArrays<V>(norm), in.data<V>(), grad.data<V>()}, slope.data<V>(),
                              offset.data<V>(), NormIndexer(in, norm.mean, V::width));
  });
}

void CudaBackend::norm_coefficients(const NormCoefficientsKernel& work) { launch(gpu_, work.shape.tasks(), work); }
void CudaBackend::norm_gradients(const NormGradientsKernel& work) { launch(gpu_, work.shape.tasks(), work); }

}  // namespace hem::detail::cuda

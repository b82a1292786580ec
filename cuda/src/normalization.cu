#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The input as (instances, rows, columns), where a column is a vec of channels. A statistic is one (instance, column).
struct Layout {
  Layout(const Array& in, const Array& statistics, int width)
      : columns(statistics.shape[1] / width),
        rows(in.numel() / statistics.numel()),
        count(statistics.numel() / width) {}

  HEM_PORTABLE int64_t first_element(int64_t statistic) const {
    const int64_t column = unravel(statistic, columns);
    return statistic * rows * columns + column;
  }

  HEM_PORTABLE int64_t statistic(int64_t element) const {
    const int64_t column = unravel(element, columns);
    unravel(element, rows);
    return element * columns + column;
  }

  int64_t columns;
  int64_t rows;
  int64_t count;
};

// One statistic's coefficients.
template <class V>
struct Affine {
  HEM_PORTABLE auto centred(const V& x, int lane) const { return x[lane] - mean[lane]; }
  // An explicit fma, so that both passes see the same sign.
  HEM_PORTABLE auto scaled(const V& x, int lane) const { return std::fma(centred(x, lane), scale[lane], shift[lane]); }
  HEM_PORTABLE auto gated(typename V::Lane value, const V& x, int lane) const {
    return relu ? relu_gate(scaled(x, lane), value) : value;
  }

  V mean;
  V scale;
  V shift;
  bool relu;
};

template <class V>
struct Affines {
  explicit Affines(const Normalization& norm)
      : mean(norm.mean.data<V>()), scale(norm.scale.data<V>()), shift(norm.shift.data<V>()), relu(norm.relu) {}

  HEM_PORTABLE Affine<V> operator[](int64_t at) const { return {mean[at], scale[at], shift[at], relu}; }

  const V* mean;
  const V* scale;
  const V* shift;
  bool relu;
};

// Two sums for each channel of a vec.
template <class V>
struct Sums {
  HEM_PORTABLE void add(int lane, double term, double factor) {
    plain[lane] += term;
    products[lane] += term * factor;
  }

  double plain[V::width] = {};
  double products[V::width] = {};
};

// Measured from the first row, so that a large mean does not swamp a small variance.
template <class V>
struct MomentTerms {
  const V* in;

  HEM_PORTABLE V prepare(int64_t /*statistic*/, int64_t first_element) const { return in[first_element]; }
  HEM_PORTABLE void add(Sums<V>& sums, const V& origin, int64_t element) const {
    const V x = in[element];
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane) {
      const double distance = static_cast<double>(x[lane]) - origin[lane];
      sums.add(lane, distance, distance);
    }
  }
};

template <class V>
struct GradientTerms {
  Affines<V> affines;
  const V* in;
  const V* grad;

  HEM_PORTABLE Affine<V> prepare(int64_t statistic, int64_t /*first_element*/) const { return affines[statistic]; }
  HEM_PORTABLE void add(Sums<V>& sums, const Affine<V>& affine, int64_t element) const {
    const V x = in[element];
    const V upstream = grad[element];
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane)
      sums.add(lane, affine.gated(upstream[lane], x, lane), affine.centred(x, lane));
  }
};

// Float64 (2, instances * channels, 1): the plain sums, then the products.
template <class V, class Terms>
Array sum_terms(const Gpu& gpu, const Layout& layout, const Terms& terms) {
  const int64_t splits = split_count(layout.count, layout.rows);
  Array partial = Array::empty({2, layout.count * V::width, splits}, DType::Float64, gpu.device());
  auto* results = partial.data<double>();
  launch(gpu, layout.count * splits, [=] HEM_PORTABLE(int64_t split) {
    const int64_t statistic = unravel(split, layout.count);
    const int64_t first = layout.first_element(statistic);
    const auto prepared = terms.prepare(statistic, first);
    Sums<V> sums;
    for (int64_t row = split; row < layout.rows; row += splits) terms.add(sums, prepared, first + row * layout.columns);
    HEM_UNROLL
    for (int lane = 0; lane < V::width; ++lane) {
      results[(statistic * V::width + lane) * splits + split] = sums.plain[lane];
      results[((layout.count + statistic) * V::width + lane) * splits + split] = sums.products[lane];
    }
  });
  if (splits == 1) return partial;
  Array totals = partial.empty_like({2, layout.count * V::width, 1});
  gpu.sum_segments(totals.data<double>(), results, totals.numel(), splits);
  return totals;
}

template <class T>
void finish_moments(const Gpu& gpu, T* mean, T* variance, const T* in, const double* sums, const Layout& layout) {
  launch(gpu, layout.count, [=] HEM_PORTABLE(int64_t statistic) {
    const auto rows = static_cast<double>(layout.rows);
    const double distance = sums[statistic] / rows;
    mean[statistic] = static_cast<T>(in[layout.first_element(statistic)] + distance);
    variance[statistic] = static_cast<T>(greater(sums[layout.count + statistic] / rows - distance * distance, 0.0));
  });
}

template <class T>
void finish_sums(const Gpu& gpu, T* sum, T* centred_sum, const double* sums, int64_t count) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t statistic) {
    sum[statistic] = static_cast<T>(sums[statistic]);
    centred_sum[statistic] = static_cast<T>(sums[count + statistic]);
  });
}

template <class V>
void forward(const Gpu& gpu, V* out, const V* in, const Affines<V>& affines, const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const V x = in[element];
    const Affine<V> affine = affines[layout.statistic(element)];
    out[element] = V::from_lanes([&](int lane) { return affine.gated(affine.scaled(x, lane), x, lane); });
  });
}

template <class V>
void backward(const Gpu& gpu, V* out, const GradientTerms<V>& terms, const V* slopes, const V* offsets,
              const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const V x = terms.in[element];
    const V upstream = terms.grad[element];
    const int64_t statistic = layout.statistic(element);
    const Affine<V> affine = terms.affines[statistic];
    const V slope = slopes[statistic];
    const V offset = offsets[statistic];
    out[element] = V::from_lanes([&](int lane) {
      return affine.gated(upstream[lane], x, lane) * affine.scale[lane] + affine.centred(x, lane) * slope[lane] +
             offset[lane];
    });
  });
}

template <class Body>
void with_norm_vec(const Array& in, const Array& grad, const Normalization& norm, const Body& body) {
  with_real_vec(in.dtype, in.shape[1], {in.data(), grad.data(), norm.mean.data(), norm.scale.data(), norm.shift.data()},
                body);
}

}  // namespace

void CudaBackend::channel_moments(const Array& mean, const Array& variance, const Array& in) {
  with_real_vec(in.dtype, in.shape[1], {in.data()}, [&]<class V>(V) {
    using T = typename V::Lane;
    const Array sums = sum_terms<V>(gpu_, Layout(in, mean, V::width), MomentTerms<V>{in.data<V>()});
    finish_moments(gpu_, mean.data<T>(), variance.data<T>(), in.data<T>(), sums.data<double>(), Layout(in, mean, 1));
  });
}

void CudaBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  with_norm_vec(in, out, norm, [&]<class V>(V) {
    forward(gpu_, out.data<V>(), in.data<V>(), Affines<V>(norm), Layout(in, norm.mean, V::width));
  });
}

void CudaBackend::normalize_backward_sums(const Array& sum, const Array& centred_sum, const Array& grad,
                                          const Array& in, const Normalization& norm) {
  with_norm_vec(in, grad, norm, [&]<class V>(V) {
    using T = typename V::Lane;
    const Array sums =
        sum_terms<V>(gpu_, Layout(in, sum, V::width), GradientTerms<V>{Affines<V>(norm), in.data<V>(), grad.data<V>()});
    finish_sums(gpu_, sum.data<T>(), centred_sum.data<T>(), sums.data<double>(), sum.numel());
  });
}

// `out`, `slope` and `offset` are whole blocks, and so aligned.
void CudaBackend::normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                                     const Array& slope, const Array& offset) {
  with_norm_vec(in, grad, norm, [&]<class V>(V) {
    backward(gpu_, out.data<V>(), GradientTerms<V>{Affines<V>(norm), in.data<V>(), grad.data<V>()}, slope.data<V>(),
             offset.data<V>(), Layout(in, norm.mean, V::width));
  });
}

void CudaBackend::norm_coefficients(const NormCoefficients& work) { launch(gpu_, work.shape.tasks(), work); }
void CudaBackend::norm_gradients(const NormGradients& work) { launch(gpu_, work.shape.tasks(), work); }

}  // namespace hem::detail::cuda

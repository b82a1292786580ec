#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

// The input as (instances, rows, columns), where a column is a pack of channels. A statistic is one (instance, column).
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
template <class P>
struct Affine {
  HEM_PORTABLE auto centred(const P& x, int lane) const { return x[lane] - mean[lane]; }
  // An explicit fma, so that both passes see the same sign.
  HEM_PORTABLE auto scaled(const P& x, int lane) const { return std::fma(centred(x, lane), scale[lane], shift[lane]); }
  HEM_PORTABLE auto gated(typename P::Lane value, const P& x, int lane) const {
    return relu ? relu_gate(scaled(x, lane), value) : value;
  }

  P mean;
  P scale;
  P shift;
  bool relu;
};

template <class P>
struct Affines {
  explicit Affines(const Normalization& norm)
      : mean(norm.mean.data<P>()), scale(norm.scale.data<P>()), shift(norm.shift.data<P>()), relu(norm.relu) {}

  HEM_PORTABLE Affine<P> operator[](int64_t at) const { return {mean[at], scale[at], shift[at], relu}; }

  const P* mean;
  const P* scale;
  const P* shift;
  bool relu;
};

// Two sums for each channel of a pack.
template <class P>
struct Sums {
  HEM_PORTABLE void add(int lane, double term, double factor) {
    plain[lane] += term;
    products[lane] += term * factor;
  }

  double plain[P::width] = {};
  double products[P::width] = {};
};

// Measured from the first row, so that a large mean does not swamp a small variance.
template <class P>
struct MomentTerms {
  const P* in;

  HEM_PORTABLE P prepare(int64_t /*statistic*/, int64_t first_element) const { return in[first_element]; }
  HEM_PORTABLE void add(Sums<P>& sums, const P& origin, int64_t element) const {
    const P x = in[element];
    HEM_UNROLL
    for (int lane = 0; lane < P::width; ++lane) {
      const double distance = static_cast<double>(x[lane]) - origin[lane];
      sums.add(lane, distance, distance);
    }
  }
};

template <class P>
struct GradientTerms {
  Affines<P> affines;
  const P* in;
  const P* grad;

  HEM_PORTABLE Affine<P> prepare(int64_t statistic, int64_t /*first_element*/) const { return affines[statistic]; }
  HEM_PORTABLE void add(Sums<P>& sums, const Affine<P>& affine, int64_t element) const {
    const P x = in[element];
    const P upstream = grad[element];
    HEM_UNROLL
    for (int lane = 0; lane < P::width; ++lane)
      sums.add(lane, affine.gated(upstream[lane], x, lane), affine.centred(x, lane));
  }
};

// Float64 (2, instances * channels, 1): the plain sums, then the products.
template <class P, class Terms>
Array sum_terms(const Gpu& gpu, const Layout& layout, const Terms& terms) {
  const int64_t shares = threads_per_sum(layout.count, layout.rows);
  Array partial = Array::empty({2, layout.count * P::width, shares}, DType::Float64, gpu.device());
  auto* results = partial.data<double>();
  launch(gpu, layout.count * shares, [=] HEM_PORTABLE(int64_t share) {
    const int64_t statistic = unravel(share, layout.count);
    const int64_t first = layout.first_element(statistic);
    const auto prepared = terms.prepare(statistic, first);
    Sums<P> sums;
    for (int64_t row = share; row < layout.rows; row += shares) terms.add(sums, prepared, first + row * layout.columns);
    HEM_UNROLL
    for (int lane = 0; lane < P::width; ++lane) {
      results[(statistic * P::width + lane) * shares + share] = sums.plain[lane];
      results[((layout.count + statistic) * P::width + lane) * shares + share] = sums.products[lane];
    }
  });
  if (shares == 1) return partial;
  Array totals = partial.empty_like({2, layout.count * P::width, 1});
  gpu.sum_segments(totals.data<double>(), results, totals.numel(), shares);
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

template <class P>
void forward(const Gpu& gpu, P* out, const P* in, const Affines<P>& affines, const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const P x = in[element];
    const Affine<P> affine = affines[layout.statistic(element)];
    out[element] = P::from([&](int lane) { return affine.gated(affine.scaled(x, lane), x, lane); });
  });
}

template <class P>
void backward(const Gpu& gpu, P* out, const GradientTerms<P>& terms, const P* slopes, const P* offsets,
              const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const P x = terms.in[element];
    const P upstream = terms.grad[element];
    const int64_t statistic = layout.statistic(element);
    const Affine<P> affine = terms.affines[statistic];
    const P slope = slopes[statistic];
    const P offset = offsets[statistic];
    out[element] = P::from([&](int lane) {
      return affine.gated(upstream[lane], x, lane) * affine.scale[lane] + affine.centred(x, lane) * slope[lane] +
             offset[lane];
    });
  });
}

template <class Body>
void with_norm_pack(const Array& in, const Array& grad, const Normalization& norm, const Body& body) {
  with_real_pack(in.dtype, in.shape[1],
                 {in.data(), grad.data(), norm.mean.data(), norm.scale.data(), norm.shift.data()}, body);
}

}  // namespace

void CudaBackend::channel_moments(const Array& mean, const Array& variance, const Array& in) {
  with_real_pack(in.dtype, in.shape[1], {in.data()}, [&]<class P>(P) {
    using T = typename P::Lane;
    const Array sums = sum_terms<P>(gpu_, Layout(in, mean, P::width), MomentTerms<P>{in.data<P>()});
    finish_moments(gpu_, mean.data<T>(), variance.data<T>(), in.data<T>(), sums.data<double>(), Layout(in, mean, 1));
  });
}

void CudaBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  with_norm_pack(in, out, norm, [&]<class P>(P) {
    forward(gpu_, out.data<P>(), in.data<P>(), Affines<P>(norm), Layout(in, norm.mean, P::width));
  });
}

void CudaBackend::normalize_backward_sums(const Array& sum, const Array& centred_sum, const Array& grad,
                                          const Array& in, const Normalization& norm) {
  with_norm_pack(in, grad, norm, [&]<class P>(P) {
    using T = typename P::Lane;
    const Array sums =
        sum_terms<P>(gpu_, Layout(in, sum, P::width), GradientTerms<P>{Affines<P>(norm), in.data<P>(), grad.data<P>()});
    finish_sums(gpu_, sum.data<T>(), centred_sum.data<T>(), sums.data<double>(), sum.numel());
  });
}

// `out`, `slope` and `offset` are whole blocks, and so aligned.
void CudaBackend::normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                                     const Array& slope, const Array& offset) {
  with_norm_pack(in, grad, norm, [&]<class P>(P) {
    backward(gpu_, out.data<P>(), GradientTerms<P>{Affines<P>(norm), in.data<P>(), grad.data<P>()}, slope.data<P>(),
             offset.data<P>(), Layout(in, norm.mean, P::width));
  });
}

void CudaBackend::norm_coefficients(const NormCoefficients& work) { launch(gpu_, work.shape.tasks(), work); }
void CudaBackend::norm_gradients(const NormGradients& work) { launch(gpu_, work.shape.tasks(), work); }

}  // namespace hem::detail::cuda

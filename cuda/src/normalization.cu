#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

// The input as (instances, rows, channels). A statistic is one (instance, channel).
struct Layout {
  Layout(const Array& in, const Array& statistics)
      : channels(statistics.shape[1]), rows(in.numel() / statistics.numel()), count(statistics.numel()) {}

  HEM_PORTABLE int64_t element(int64_t statistic, int64_t row) const {
    const int64_t channel = split_off(statistic, channels);
    return (statistic * rows + row) * channels + channel;
  }

  HEM_PORTABLE int64_t statistic(int64_t element) const {
    const int64_t channel = split_off(element, channels);
    split_off(element, rows);
    return element * channels + channel;
  }

  int64_t channels;
  int64_t rows;
  int64_t count;
};

template <class T>
struct Affine {
  Affine(const Array& in, const Normalization& norm)
      : in(in.data<T>()),
        mean(norm.mean.data<T>()),
        scale(norm.scale.data<T>()),
        shift(norm.shift.data<T>()),
        relu(norm.relu) {}

  HEM_PORTABLE T centred(int64_t element, int64_t statistic) const { return in[element] - mean[statistic]; }
  // An explicit fma, so that both passes see the same sign.
  HEM_PORTABLE T scaled(int64_t element, int64_t statistic) const {
    return std::fma(centred(element, statistic), scale[statistic], shift[statistic]);
  }
  HEM_PORTABLE T gated(T value, int64_t element, int64_t statistic) const {
    return relu ? unless_rectified(scaled(element, statistic), value) : value;
  }

  const T* in;
  const T* mean;
  const T* scale;
  const T* shift;
  bool relu;
};

struct Pair {
  double plain;
  double centred;
};

template <class T>
struct MomentTerms {
  const T* in;
  Layout layout;

  // Measured from the first row, so that a large mean does not swamp a small variance.
  HEM_PORTABLE Pair operator()(int64_t element, int64_t statistic) const {
    const double distance = static_cast<double>(in[element]) - in[layout.element(statistic, 0)];
    return {distance, distance * distance};
  }
};

template <class T>
struct GradientTerms {
  Affine<T> affine;
  const T* grad;

  HEM_PORTABLE Pair operator()(int64_t element, int64_t statistic) const {
    const double gated = affine.gated(grad[element], element, statistic);
    return {gated, gated * affine.centred(element, statistic)};
  }
};

// Float64 (2, statistics, 1).
template <class Terms>
Array sum_pairs(CudaBackend& cuda, const Layout& layout, const Terms& terms, Device device) {
  const int64_t shares = threads_per_sum(layout.count, layout.rows);
  Array partial = Array::empty({2, layout.count, shares}, DType::Float64, device);
  auto* sums = partial.data<double>();
  launch(cuda.gpu(), layout.count * shares, [=] HEM_PORTABLE(int64_t share) {
    const int64_t statistic = split_off(share, layout.count);
    Pair sum{0, 0};
    for (int64_t row = share; row < layout.rows; row += shares) {
      const Pair term = terms(layout.element(statistic, row), statistic);
      sum = {sum.plain + term.plain, sum.centred + term.centred};
    }
    sums[statistic * shares + share] = sum.plain;
    sums[(layout.count + statistic) * shares + share] = sum.centred;
  });
  if (shares == 1) return partial;
  Array totals = partial.like({2, layout.count, 1});
  cuda.gpu().sum_segments(totals.data<double>(), sums, totals.numel(), shares);
  return totals;
}

template <class T>
void moments(CudaBackend& cuda, T* mean, T* variance, const Array& in, const Layout& layout) {
  const T* values = in.data<T>();
  const Array totals = sum_pairs(cuda, layout, MomentTerms<T>{values, layout}, in.device());
  const double* sums = totals.data<double>();
  launch(cuda.gpu(), layout.count, [=] HEM_PORTABLE(int64_t statistic) {
    const auto rows = static_cast<double>(layout.rows);
    const double distance = sums[statistic] / rows;
    mean[statistic] = static_cast<T>(values[layout.element(statistic, 0)] + distance);
    variance[statistic] = static_cast<T>(greater(sums[layout.count + statistic] / rows - distance * distance, 0.0));
  });
}

template <class T>
void forward(const Gpu& gpu, T* out, const Affine<T>& affine, const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const int64_t statistic = layout.statistic(element);
    out[element] = affine.gated(affine.scaled(element, statistic), element, statistic);
  });
}

template <class T>
void backward(const Gpu& gpu, T* out, const T* grad, const Affine<T>& affine, const T* slope, const T* offset,
              const Layout& layout) {
  launch(gpu, layout.count * layout.rows, [=] HEM_PORTABLE(int64_t element) {
    const int64_t statistic = layout.statistic(element);
    out[element] = affine.gated(grad[element], element, statistic) * affine.scale[statistic] +
                   affine.centred(element, statistic) * slope[statistic] + offset[statistic];
  });
}

}  // namespace

void CudaBackend::channel_moments(const Array& mean, const Array& variance, const Array& in) {
  with_real_type(in.dtype,
                 [&]<class T>(T) { moments(*this, mean.data<T>(), variance.data<T>(), in, Layout(in, mean)); });
}

void CudaBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  with_real_type(in.dtype,
                 [&]<class T>(T) { forward(gpu_, out.data<T>(), Affine<T>(in, norm), Layout(in, norm.mean)); });
}

void CudaBackend::normalize_sums(const Array& sum, const Array& centred_sum, const Array& grad, const Array& in,
                                 const Normalization& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const Array totals =
        sum_pairs(*this, Layout(in, sum), GradientTerms<T>{Affine<T>(in, norm), grad.data<T>()}, in.device());
    assign(sum, totals.select(0, 0).reshaped(sum.shape));
    assign(centred_sum, totals.select(0, 1).reshaped(sum.shape));
  });
}

void CudaBackend::normalize_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                                     const Array& slope, const Array& offset) {
  with_real_type(in.dtype, [&]<class T>(T) {
    backward(gpu_, out.data<T>(), grad.data<T>(), Affine<T>(in, norm), slope.data<T>(), offset.data<T>(),
             Layout(in, norm.mean));
  });
}

}  // namespace hem::detail::cuda

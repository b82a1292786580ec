// Softmax and its backward pass. Each is a Sum over lines and then a Map.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/exponentials.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct Softmax {
  struct Context {
    T largest;
    T total;  // or its logarithm
  };

  HEM_DEVICE Context prepare(int64_t line) const {
    const auto total = static_cast<T>(sums[line].total());
    return {sums[line].largest, is_log ? std::log(total) : total};
  }
  HEM_DEVICE Quad<T> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE T result(Context line, const Quad<T>& scores, int lane, int64_t /*place*/) const {
    const T x = scores[lane] - line.largest;
    return is_log ? x - line.total : std::exp(x) / line.total;
  }

  T* out;
  const T* in;
  const Exponentials<T>* sums;
  bool is_log;
};

// What both passes of the gradient read.
template <class T>
struct Upstream {
  struct Values {
    Quad<T> grad;
    Quad<T> y;
  };

  HEM_DEVICE Values load(const Piece& piece) const {
    return {load_quad(grad + piece.at, piece.count), load_quad(y + piece.at, piece.count)};
  }

  const T* grad;
  const T* y;
  T* totals;
  bool is_log;
};

template <class T>
struct SumOfGradients : Upstream<T> {
  using State = double;

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE State term(NoContext /*context*/, const typename Upstream<T>::Values& values, int lane,
                        int64_t /*place*/) const {
    return this->is_log ? values.grad[lane] : values.grad[lane] * values.y[lane];
  }
  HEM_DEVICE State start() const { return 0; }
  HEM_DEVICE State merge(State a, State b) const { return a + b; }
  HEM_DEVICE void finish(int64_t line, State sum) const { this->totals[line] = static_cast<T>(sum); }
};

template <class T>
struct SoftmaxGradient : Upstream<T> {
  HEM_DEVICE T prepare(int64_t line) const { return this->totals[line]; }
  HEM_DEVICE T result(T total, const typename Upstream<T>::Values& values, int lane, int64_t /*place*/) const {
    return this->is_log ? values.grad[lane] - std::exp(values.y[lane]) * total
                        : values.y[lane] * (values.grad[lane] - total);
  }

  T* out;
};

}  // namespace

void CudaBackend::softmax(const Array& out, const Array& in, int64_t axis, bool log) {
  const Shape layout = out.layout();
  const Array scores = dense(in, layout);
  const Lines lines{out.split(axis, layout)};
  with_real_type(in.dtype, [&]<class T>(T) {
    const Array workspace = SumOfExponentials<T>::workspace(gpu_, lines);
    const SumOfExponentials<T> sum{scores.data<T>(), workspace.data<Exponentials<T>>()};
    const Softmax<T> map{.out = out.data<T>(), .in = sum.in, .sums = sum.results, .is_log = log};
    with_grid(lines, [&](const auto& grid) { sum_then_map_lines(gpu_, grid, sum, map); });
  });
}

void CudaBackend::softmax_backward(const Array& out, const Array& grad, const Array& result, int64_t axis, bool log) {
  const Shape layout = out.layout();
  const Array dense_grad = dense(grad, layout);
  const Array y = dense(result, layout);
  const Lines lines{out.split(axis, layout)};
  const Array totals = out.empty_like({lines.count()});
  with_real_type(out.dtype, [&]<class T>(T) {
    const Upstream<T> upstream{
        .grad = dense_grad.data<T>(), .y = y.data<T>(), .totals = totals.data<T>(), .is_log = log};
    with_grid(lines, [&](const auto& grid) {
      sum_then_map_lines(gpu_, grid, SumOfGradients<T>{upstream}, SoftmaxGradient<T>{upstream, out.data<T>()});
    });
  });
}

}  // namespace hem::detail::cuda

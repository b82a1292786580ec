// Layer norm of the rows of a matrix. The result and the input's gradient are each a Sum over the rows and then a Map.
// The parameters' gradients are a Sum over the columns.

#include <cmath>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/moments.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct Row {
  HEM_DEVICE T normalized(T x) const { return (x - mean) * inverse_std; }

  T mean;
  T inverse_std;
};

template <class T>
struct Matrix {
  Matrix(const Array& matrix, const LayerNorm& norm)
      : in(matrix.data<T>()),
        mean(norm.mean.data<T>()),
        inverse_std(norm.inverse_std.data<T>()),
        weight(norm.weight.data<T>()) {}

  HEM_DEVICE Row<T> row(int64_t index) const { return {mean[index], inverse_std[index]}; }
  HEM_DEVICE Quad<T> values(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE Quad<T> weights(const Piece& piece) const {
    return weight != nullptr ? load_quad(weight + piece.place, piece.count) : Quad<T>::broadcast(1);
  }

  const T* in;
  T* mean;
  T* inverse_std;
  const T* weight;
};

template <class T>
struct RowMoments : SumOfMoments<T> {
  HEM_DEVICE void finish(int64_t row, SumOfPairs::State sums) const {
    matrix.mean[row] = static_cast<T>(this->mean(row, sums));
    matrix.inverse_std[row] = static_cast<T>(1 / std::sqrt(this->variance(sums) + eps));
  }

  Matrix<T> matrix;
  double eps;
};

template <class T>
struct NormalizedRows {
  struct Values {
    Quad<T> x;
    Quad<T> weight;
    Quad<T> bias;
  };

  HEM_DEVICE Row<T> prepare(int64_t row) const { return matrix.row(row); }
  HEM_DEVICE Values load(const Piece& piece) const {
    // Adding +0 would lose the sign of a -0.
    return {matrix.values(piece), matrix.weights(piece),
            bias != nullptr ? load_quad(bias + piece.place, piece.count) : Quad<T>::broadcast(T(-0.0))};
  }
  HEM_DEVICE T result(Row<T> row, const Values& values, int lane, int64_t /*place*/) const {
    return std::fma(row.normalized(values.x[lane]), values.weight[lane], values.bias[lane]);
  }

  T* out;
  Matrix<T> matrix;
  const T* bias;
};

// What both passes of the input's gradient read. With g the gradient times the weight, `means` has two values for each
// row: the mean of g, and that of g times the normalised input.
template <class T>
struct RowGradients {
  struct Values {
    HEM_DEVICE T weighted(int lane) const { return grad[lane] * weight[lane]; }

    Quad<T> x;
    Quad<T> grad;
    Quad<T> weight;
  };

  HEM_DEVICE Values load(const Piece& piece) const {
    return {matrix.values(piece), load_quad(grad + piece.at, piece.count), matrix.weights(piece)};
  }

  Matrix<T> matrix;
  const T* grad;
  T* means;
};

template <class T>
struct GradientMeans : SumOfPairs, RowGradients<T> {
  HEM_DEVICE Row<T> prepare(int64_t row) const { return this->matrix.row(row); }
  HEM_DEVICE State term(Row<T> row, const typename RowGradients<T>::Values& values, int lane, int64_t /*place*/) const {
    const double upstream = values.weighted(lane);
    return {upstream, upstream * row.normalized(values.x[lane])};
  }
  HEM_DEVICE void finish(int64_t row, State sums) const {
    this->means[2 * row] = static_cast<T>(sums.first / columns);
    this->means[2 * row + 1] = static_cast<T>(sums.second / columns);
  }

  double columns;
};

template <class T>
struct InputGradient : RowGradients<T> {
  struct Context {
    Row<T> row;
    T offset;
    T slope;
  };

  HEM_DEVICE Context prepare(int64_t row) const {
    return {this->matrix.row(row), this->means[2 * row], this->means[2 * row + 1]};
  }
  HEM_DEVICE T result(const Context& line, const typename RowGradients<T>::Values& values, int lane,
                      int64_t /*place*/) const {
    const T through_moments = std::fma(line.row.normalized(values.x[lane]), line.slope, line.offset);
    return (values.weighted(lane) - through_moments) * line.row.inverse_std;
  }

  T* out;
};

// Its lines are the columns, so a piece's place is its row.
template <class T>
struct ParameterGradients : SumOfPairs {
  struct Values {
    Quad<T> x;
    Quad<T> grad;
    Row<T> row;
  };

  HEM_DEVICE NoContext prepare(int64_t /*column*/) const { return {}; }
  HEM_DEVICE Values load(const Piece& piece) const {
    return {matrix.values(piece), load_quad(grad + piece.at, piece.count), matrix.row(piece.place)};
  }
  HEM_DEVICE State term(NoContext /*context*/, const Values& values, int lane, int64_t /*place*/) const {
    const double upstream = values.grad[lane];
    return {upstream * values.row.normalized(values.x[lane]), upstream};
  }
  HEM_DEVICE void finish(int64_t column, State sums) const {
    weight_grad[column] = static_cast<T>(sums.first);
    bias_grad[column] = static_cast<T>(sums.second);
  }

  Matrix<T> matrix;
  const T* grad;
  T* weight_grad;
  T* bias_grad;
};

Lines rows_of(const Array& matrix) { return {{.outer = matrix.shape[0], .length = matrix.shape[1]}}; }
Lines columns_of(const Array& matrix) { return {{.length = matrix.shape[0], .inner = matrix.shape[1]}}; }

}  // namespace

void CudaBackend::layer_norm(const Array& out, const Array& in, const LayerNorm& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const Matrix<T> matrix(in, norm);
    sum_then_map_lines(gpu_, GridAlong(rows_of(in)), RowMoments<T>{{matrix.in, rows_of(in)}, matrix, norm.eps},
                       NormalizedRows<T>{out.data<T>(), matrix, norm.bias.data<T>()});
  });
}

void CudaBackend::layer_norm_backward(const Array& out, const Array& parameter_grads, const Array& grad,
                                      const Array& in, const LayerNorm& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const Matrix<T> matrix(in, norm);
    const int64_t columns = in.shape[1];
    if (out.defined()) {
      const Array means = in.empty_like({in.shape[0], 2});
      const RowGradients<T> rows{matrix, grad.data<T>(), means.data<T>()};
      sum_then_map_lines(gpu_, GridAlong(rows_of(in)), GradientMeans<T>{{}, rows, static_cast<double>(columns)},
                         InputGradient<T>{rows, out.data<T>()});
    }
    if (T* weight_grad = parameter_grads.data<T>()) {
      sum_lines(gpu_, GridAcross(columns_of(in)),
                ParameterGradients<T>{{}, matrix, grad.data<T>(), weight_grad, weight_grad + columns});
    }
  });
}

}  // namespace hem::detail::cuda

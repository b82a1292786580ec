// Layer norm of the rows of a matrix. The moments are sums in double of the distances from each row's first value. The
// parameters' gradients are sums along the columns.

#include <cmath>

#include "cuda/src/lines.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct Rows {
  Rows(const Array& matrix, const LayerNorm& norm)
      : in(matrix.data<T>()),
        mean(norm.mean.data<T>()),
        inverse_std(norm.inverse_std.data<T>()),
        weight(norm.weight.data<T>()),
        lines{{.outer = matrix.shape[0], .length = matrix.shape[1]}} {}

  HEM_PORTABLE T normalized(int64_t at, int64_t row) const { return (in[at] - mean[row]) * inverse_std[row]; }
  HEM_PORTABLE T weighted(T value, int64_t column) const { return weight != nullptr ? value * weight[column] : value; }

  const T* in;
  T* mean;
  T* inverse_std;
  const T* weight;
  Lines lines;
};

template <class T>
void launch_layer_norm(const Gpu& gpu, T* out, const Rows<T>& rows, const T* bias, double eps) {
  const int64_t length = rows.lines.axes.length;
  const Array totals = sum_lines(gpu, rows.lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const double distance = static_cast<double>(rows.in[element.at]) - rows.in[element.line * length];
    return TermPair{distance, distance * distance};
  });
  const LineSums sums(totals);
  launch(gpu, rows.lines.count(), [=] HEM_PORTABLE(int64_t row) {
    const double distance = sums.first[row] / static_cast<double>(length);
    const double variance = greater(sums.second[row] / static_cast<double>(length) - distance * distance, 0.0);
    rows.mean[row] = static_cast<T>(rows.in[row * length] + distance);
    rows.inverse_std[row] = static_cast<T>(1 / std::sqrt(variance + eps));
  });
  for_each_element(gpu, rows.lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const T y = rows.weighted(rows.normalized(element.at, element.line), element.place);
    out[element.at] = bias != nullptr ? y + bias[element.place] : y;
  });
}

template <class T>
void launch_input_grad(const Gpu& gpu, T* out, const T* grad, const Rows<T>& rows) {
  const Array totals = sum_lines(gpu, rows.lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const double upstream = rows.weighted(grad[element.at], element.place);
    return TermPair{upstream, upstream * rows.normalized(element.at, element.line)};
  });
  const LineSums sums(totals);
  for_each_element(gpu, rows.lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const int64_t row = element.line;
    const T through_moments =
        (static_cast<T>(sums.first[row]) + rows.normalized(element.at, row) * static_cast<T>(sums.second[row])) /
        static_cast<T>(rows.lines.axes.length);
    out[element.at] = (rows.weighted(grad[element.at], element.place) - through_moments) * rows.inverse_std[row];
  });
}

template <class T>
Array sum_parameter_grads(const Gpu& gpu, const T* grad, const Rows<T>& rows) {
  const Lines columns{{.length = rows.lines.count(), .inner = rows.lines.axes.length}};
  return sum_lines(gpu, columns, [=] HEM_PORTABLE(const LinePlace& element) {
    const double upstream = grad[element.at];
    return TermPair{upstream * rows.normalized(element.at, element.place), upstream};
  });
}

}  // namespace

void CudaBackend::layer_norm(const Array& out, const Array& in, const LayerNorm& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    launch_layer_norm<T>(gpu_, out.data<T>(), Rows<T>(in, norm), norm.bias.data<T>(), norm.eps);
  });
}

void CudaBackend::layer_norm_backward(const Array& out, const Array& parameter_grads, const Array& grad,
                                      const Array& in, const LayerNorm& norm) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const Rows<T> rows(in, norm);
    if (out.defined()) launch_input_grad<T>(gpu_, out.data<T>(), grad.data<T>(), rows);
    if (parameter_grads.defined())
      assign(parameter_grads, sum_parameter_grads<T>(gpu_, grad.data<T>(), rows).reshaped(parameter_grads.shape));
  });
}

}  // namespace hem::detail::cuda

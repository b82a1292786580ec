// Softmax and the classification losses. Each takes the maximum of every line, then the sum of the exponentials of the
// distances from it, and then makes one more pass. A label out of range is noted in the Fault, and its line gives
// zeros.

#include <cmath>

#include "cuda/src/lines.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

// The scores of a line, less their maximum, for a kernel to read.
template <class T>
struct Shifted {
  const T* in;
  const T* largest;

  HEM_PORTABLE T operator()(int64_t at, int64_t line) const { return in[at] - largest[line]; }
  HEM_PORTABLE TermPair operator()(const LinePlace& element) const {
    const T distance = (*this)(element.at, element.line);
    return {std::exp(distance), distance};
  }
};

// What softmax knows of each line: the maximum, and the sums of exp(x - maximum) and of x - maximum.
template <class T>
struct LineStatistics {
  LineStatistics(CudaBackend& backend, const Array& scores, int64_t axis, const Shape& layout)
      : in(dense(scores, layout)),
        lines{in.split(axis, layout)},
        largest(in.empty_like({lines.axes.outer, 1, lines.axes.inner})) {
    const Shape three_axes{lines.axes.outer, lines.axes.length, lines.axes.inner};
    backend.reduce(ReduceOp::Max, largest, in.permute(layout).reshaped(three_axes));
    sums = sum_lines(backend.gpu(), lines, shifted());
  }

  Shifted<T> shifted() const { return {in.data<T>(), largest.data<T>()}; }

  Array in;
  Lines lines;
  Array largest;
  Array sums;
};

template <class T>
void launch_softmax(const Gpu& gpu, T* out, const LineStatistics<T>& statistics, bool is_log) {
  const Shifted<T> shifted = statistics.shifted();
  const LineSums sums(statistics.sums);
  for_each_element(gpu, statistics.lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const T x = shifted(element.at, element.line);
    const auto total = static_cast<T>(sums.first[element.line]);
    out[element.at] = is_log ? x - std::log(total) : std::exp(x) / total;
  });
}

template <class T>
struct GradientTerm {
  const T* grad;
  const T* result;
  bool is_log;

  HEM_PORTABLE TermPair operator()(const LinePlace& element) const {
    return {.first = is_log ? grad[element.at] : grad[element.at] * result[element.at]};
  }
};

template <class T>
void launch_softmax_backward(const Gpu& gpu, T* out, const Lines& lines, const GradientTerm<T>& in) {
  const Array totals = sum_lines(gpu, lines, in);
  const LineSums sums(totals);
  for_each_element(gpu, lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const auto total = static_cast<T>(sums.first[element.line]);
    const T grad = in.grad[element.at];
    const T y = in.result[element.at];
    out[element.at] = in.is_log ? grad - std::exp(y) * total : y * (grad - total);
  });
}

// The labels in the order of the lines of an array that is dense in some layout.
struct Labels {
  Labels(const Array& labels, const Shape& layout) : values(labels.data<int64_t>()), places(labels, layout) {}

  const int64_t* values;
  OffsetCalculator places;
};

// `loss_of(line, label)` is called for the labels that count.
template <class T, class LossOf>
void launch_losses(const Gpu& gpu, Fault* fault, T* losses, T* counted, int64_t count, const Labels& labels,
                   const ClassLoss& loss, const LossOf& loss_of) {
  launch(gpu, count, [=] HEM_PORTABLE(int64_t line) {
    const int64_t at = labels.places.offset(line);
    const int64_t label = labels.values[at];
    if (loss.is_invalid(label)) *fault = {.op = loss.op, .index = label, .count = loss.classes};
    losses[at] = loss.counts(label) ? loss_of(line, label) : T(0);
    counted[at] = loss.counts(label) ? 1 : 0;
  });
}

template <class T>
struct LossOfLogits {
  ClassLoss loss;
  Lines lines;
  Shifted<T> shifted;
  LineSums sums;

  HEM_PORTABLE T operator()(int64_t line, int64_t label) const {
    const double mean = sums.second[line] / static_cast<double>(loss.classes);
    return T(loss.from_logits<double>(shifted(lines.element(line, label), line), mean, std::log(sums.first[line])));
  }
};

template <class T>
struct LossOfLogProbabilities {
  const T* scores;
  OffsetCalculator first_scores;
  int64_t stride;

  HEM_PORTABLE T operator()(int64_t line, int64_t label) const {
    return -scores[first_scores.offset(line) + label * stride];
  }
};

// With logits, `out` holds their softmax beforehand.
template <class T>
void launch_score_gradients(const Gpu& gpu, T* out, const T* grad, const Lines& lines, const Labels& labels,
                            const ClassLoss& loss) {
  for_each_element(gpu, lines, [=] HEM_PORTABLE(const LinePlace& element) {
    const int64_t at = labels.places.offset(element.line);
    const int64_t label = labels.values[at];
    const bool is_own = element.place == label;
    if (!loss.counts(label) || !(loss.takes_logits || is_own)) {
      out[element.at] = 0;
    } else {
      out[element.at] =
          grad[at] * ((loss.takes_logits ? out[element.at] : T(0)) - T(loss.spread() + (is_own ? loss.peak() : 0)));
    }
  });
}

}  // namespace

void CudaBackend::softmax(const Array& out, const Array& in, int64_t axis, bool log) {
  with_real_type(in.dtype, [&]<class T>(T) {
    launch_softmax(gpu_, out.data<T>(), LineStatistics<T>(*this, in, axis, out.layout()), log);
  });
}

void CudaBackend::softmax_backward(const Array& out, const Array& grad, const Array& result, int64_t axis, bool log) {
  const Shape layout = out.layout();
  const Array upstream = dense(grad, layout);
  const Array y = dense(result, layout);
  with_real_type(out.dtype, [&]<class T>(T) {
    launch_softmax_backward<T>(gpu_, out.data<T>(), {out.split(axis, layout)}, {upstream.data<T>(), y.data<T>(), log});
  });
}

void CudaBackend::class_loss(const Array& losses, const Array& counted, const Array& scores, const Array& labels,
                             const ClassLoss& loss) {
  const Shape layout = scores.layout();
  with_real_type(scores.dtype, [&]<class T>(T) {
    const auto launch_with = [&](const auto& loss_of) {
      launch_losses(gpu_, fault_, losses.data<T>(), counted.data<T>(), labels.numel(), Labels(labels, layout), loss,
                    loss_of);
    };
    if (!loss.takes_logits)
      return launch_with(LossOfLogProbabilities<T>{scores.data<T>(), OffsetCalculator(scores.slice(1, 0, 1), layout),
                                                   scores.strides[1]});
    const LineStatistics<T> statistics(*this, scores, 1, layout);
    launch_with(LossOfLogits<T>{loss, statistics.lines, statistics.shifted(), LineSums(statistics.sums)});
  });
}

void CudaBackend::class_loss_backward(const Array& out, const Array& grad, const Array& scores, const Array& labels,
                                      const ClassLoss& loss) {
  const Shape layout = out.layout();
  if (loss.takes_logits) softmax(out, scores, 1, /*log=*/false);
  with_real_type(out.dtype, [&]<class T>(T) {
    launch_score_gradients<T>(gpu_, out.data<T>(), grad.data<T>(), {out.split(1, layout)}, Labels(labels, layout),
                              loss);
  });
}

}  // namespace hem::detail::cuda

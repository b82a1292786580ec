// The classification losses. From logits, the loss is one Sum over each line of scores, and its gradient is softmax's
// Sum and then a Map. A label out of range is noted in the Fault, and its line gives zeros.

#include "cuda/src/exponentials.hpp"
#include "cuda/src/fault.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

// The labels in the order of the lines of an array that is dense in some layout.
struct Labels {
  Labels(const Array& labels, const Shape& layout) : values(labels.data<int64_t>()), places(labels, layout) {}

  const int64_t* values;
  OffsetCalculator places;
};

template <class T>
struct LabelLosses {
  // `loss_of(label)` is called if the label counts.
  template <class LossOf>
  HEM_DEVICE void store(int64_t line, const LossOf& loss_of) const {
    const int64_t at = labels.places.offset(line);
    const int64_t label = labels.values[at];
    if (loss.is_invalid(label)) note_bad_index(*fault, loss.op, label, loss.classes);
    losses[at] = loss.counts(label) ? loss_of(label) : T(0);
    counted[at] = loss.counts(label) ? 1 : 0;
  }

  T* losses;
  T* counted;
  Fault* fault;
  ClassLoss loss;
  Labels labels;
};

template <class T>
struct LossOfLogits {
  struct State {
    Exponentials<T> exponentials;
    double sum;  // of the scores, for label smoothing
  };

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE Quad<T> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }
  HEM_DEVICE State term(NoContext /*context*/, const Quad<T>& scores, int lane, int64_t /*place*/) const {
    return {Exponentials<T>::of(scores[lane]), scores[lane]};
  }
  HEM_DEVICE State start() const { return {Exponentials<T>::none(), 0}; }
  HEM_DEVICE State merge(State a, State b) const {
    return {Exponentials<T>::merge(a.exponentials, b.exponentials), a.sum + b.sum};
  }
  HEM_DEVICE void finish(int64_t line, State state) const {
    const ClassLoss& loss = out.loss;
    out.store(line, [&](int64_t label) {
      const T largest = state.exponentials.largest;
      const double mean = state.sum / static_cast<double>(loss.classes) - largest;
      return T(loss.from_logits<double>(in[lines.element(line, label)] - largest, mean,
                                        std::log(state.exponentials.total())));
    });
  }

  const T* in;
  Lines lines;
  LabelLosses<T> out;
};

template <class T>
void pick_log_probabilities(const Gpu& gpu, const LabelLosses<T>& out, const Array& scores, const Shape& layout) {
  const T* in = scores.data<T>();
  const OffsetCalculator first_scores(scores.slice(1, 0, 1), layout);
  const int64_t stride = scores.strides[1];
  launch(gpu, scores.numel() / scores.shape[1], [=] HEM_DEVICE(int64_t line) {
    out.store(line, [&](int64_t label) { return -in[first_scores.offset(line) + label * stride]; });
  });
}

template <class T>
struct MeanLoss : SumOfPairs {
  struct Values {
    Quad<T> losses;
    Quad<T> counted;
  };

  HEM_DEVICE NoContext prepare(int64_t /*line*/) const { return {}; }
  HEM_DEVICE Values load(const Piece& piece) const {
    return {load_quad(losses + piece.at, piece.count), load_quad(counted + piece.at, piece.count)};
  }
  HEM_DEVICE State term(NoContext /*context*/, const Values& values, int lane, int64_t /*place*/) const {
    return {values.losses[lane], values.counted[lane]};
  }
  HEM_DEVICE void finish(int64_t /*line*/, State sums) const {
    *count = static_cast<T>(sums.second);
    *mean = static_cast<T>(sums.first) / *count;
  }

  T* mean;
  T* count;
  const T* losses;
  const T* counted;
};

template <class T>
struct ScoreGradient {
  struct Context {
    int64_t label;
    T grad;
    T largest;
    T total;
  };

  HEM_DEVICE Context prepare(int64_t line) const {
    const int64_t at = labels.places.offset(line);
    return {.label = labels.values[at],
            .grad = count != nullptr ? *grad / *count : grad[at],
            .largest = loss.takes_logits ? sums[line].largest : T(0),
            .total = loss.takes_logits ? static_cast<T>(sums[line].total()) : T(0)};
  }
  HEM_DEVICE Quad<T> load(const Piece& piece) const {
    return loss.takes_logits ? load_quad(in + piece.at, piece.count) : Quad<T>{};
  }
  HEM_DEVICE T result(const Context& line, const Quad<T>& scores, int lane, int64_t place) const {
    const bool is_own = place == line.label;
    if (!loss.counts(line.label) || !(loss.takes_logits || is_own)) return 0;
    const T probability = loss.takes_logits ? std::exp(scores[lane] - line.largest) / line.total : T(0);
    return line.grad * (probability - (is_own ? own_target : other_target));
  }

  T* out;
  const T* in;
  const Exponentials<T>* sums;
  const T* grad;
  const T* count;  // if `grad` is the one number for a mean
  ClassLoss loss;
  Labels labels;
  T own_target = T(loss.spread() + loss.peak());
  T other_target = T(loss.spread());
};

template <class T>
void score_gradients(const Gpu& gpu, const Array& out, const T* grad, const T* count, const Array& scores,
                     const Array& labels, const ClassLoss& loss) {
  const Shape layout = out.layout();
  const Lines lines{out.split(1, layout)};
  const Array logits = loss.takes_logits ? dense(scores, layout) : Array();
  const Array workspace = loss.takes_logits ? SumOfExponentials<T>::workspace(gpu, lines) : Array();
  const SumOfExponentials<T> sum{logits.data<T>(), workspace.data<Exponentials<T>>()};
  const ScoreGradient<T> map{.out = out.data<T>(),
                             .in = sum.in,
                             .sums = sum.results,
                             .grad = grad,
                             .count = count,
                             .loss = loss,
                             .labels = Labels(labels, layout)};
  with_grid(lines, [&](const auto& grid) {
    return loss.takes_logits ? sum_then_map_lines(gpu, grid, sum, map) : map_lines(gpu, grid, map);
  });
}

}  // namespace

void CudaBackend::class_loss(const Array& losses, const Array& counted, const Array& scores, const Array& labels,
                             const ClassLoss& loss) {
  const Shape layout = scores.layout();
  with_real_type(scores.dtype, [&]<class T>(T) {
    const LabelLosses<T> out{.losses = losses.data<T>(),
                             .counted = counted.data<T>(),
                             .fault = fault_,
                             .loss = loss,
                             .labels = Labels(labels, layout)};
    if (!loss.takes_logits) return pick_log_probabilities(gpu_, out, scores, layout);
    const Array logits = dense(scores, layout);
    const Lines lines{logits.split(1, layout)};
    with_grid(lines, [&](const auto& grid) { sum_lines(gpu_, grid, LossOfLogits<T>{logits.data<T>(), lines, out}); });
  });
}

void CudaBackend::class_loss_backward(const Array& out, const Array& grad, const Array& scores, const Array& labels,
                                      const ClassLoss& loss) {
  with_real_type(out.dtype,
                 [&]<class T>(T) { score_gradients<T>(gpu_, out, grad.data<T>(), nullptr, scores, labels, loss); });
}

void CudaBackend::mean_class_loss(const Array& mean, const Array& count, const Array& losses, const Array& counted) {
  with_real_type(mean.dtype, [&]<class T>(T) {
    sum_lines(gpu_, GridAlong({{.length = losses.numel()}}),
              MeanLoss<T>{{}, mean.data<T>(), count.data<T>(), losses.data<T>(), counted.data<T>()});
  });
}

void CudaBackend::mean_class_loss_backward(const Array& out, const Array& grad, const Array& count, const Array& scores,
                                           const Array& labels, const ClassLoss& loss) {
  with_real_type(out.dtype, [&]<class T>(T) {
    score_gradients<T>(gpu_, out, grad.data<T>(), count.data<T>(), scores, labels, loss);
  });
}

}  // namespace hem::detail::cuda

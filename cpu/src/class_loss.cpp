// The classification losses. Logits go through the softmax kernels a tile at a time, and each label's own score is then
// picked from the tile. Log-probabilities need only the picking.

#include <atomic>

#include "cpu/src/line_walk.hpp"

namespace hem::detail::cpu {
namespace {

// Calls `body(at, first_score)` for each label: its place among the labels, and that of its first class among the
// scores.
template <class Body>
void for_each_label(const Array& scores, const Array& labels, const Body& body) {
  constexpr int64_t pick_cost = 4;
  const TileWalk walk =
      TileWalk::elementwise(joined_axes(labels.shape, row_major(labels.rank()), {&labels, &scores}), tile_capacity);
  parallel_for(walk.count(), walk.tile_size() * pick_cost, [&](int64_t first, int64_t last) {
    const int64_t step = walk.columns.strides[SecondInput];
    walk.for_each(first, last, [&](const Tile& tile) {
      for (int64_t row = 0; row < tile.rows; ++row) {
        const int64_t at = tile.offsets[FirstInput] + row * walk.rows.strides[FirstInput];
        const int64_t first_score = tile.offsets[SecondInput] + row * walk.rows.strides[SecondInput];
        for (int64_t column = 0; column < tile.columns; ++column) body(at + column, first_score + column * step);
      }
    });
  });
}

template <class T>
void label_losses(T* losses, T* counted, const Array& scores, const Array& labels, const ClassLoss loss) {
  const int64_t* label = labels.data<int64_t>();
  std::atomic<bool> met_invalid = false;
  const auto store = [=, &met_invalid](int64_t at, const auto& loss_of) {
    const bool counts = loss.counts(label[at]);
    if (!counts && loss.is_invalid(label[at])) met_invalid.store(true, std::memory_order_relaxed);
    losses[at] = counts ? loss_of(label[at]) : 0;
    counted[at] = counts ? 1 : 0;
  };
  if (loss.takes_logits) {
    for_each_line_tile<T>({.in = &scores, .per_line = &labels}, 1, [&](const LineTile<T>& tile, PerLine places) {
      T largest[most_tile_lines + max_lanes], log_sum[most_tile_lines + max_lanes], mean[most_tile_lines + max_lanes];
      softmax_kernels<T>().log_sum_exp(tile, largest, log_sum, mean);
      for (int64_t line = 0; line < tile.lines; ++line) {
        store(places[line], [&](int64_t own) {
          return loss.from_logits(tile.in[tile.offset(line, own)] - largest[line], mean[line], log_sum[line]);
        });
      }
    });
  } else {
    for_each_label(scores, labels,
                   [store, in = scores.data<T>(), stride = scores.strides[1]](int64_t at, int64_t first_score) {
                     store(at, [&](int64_t own) { return -in[first_score + own * stride]; });
                   });
  }
  for (int64_t at = 0; met_invalid; ++at) {
    if (loss.is_invalid(label[at])) refuse_index(loss.op, label[at], loss.classes);
  }
}

template <class T>
void score_gradients(const Array& out, const T* grad, const Array& scores, const Array& labels, const ClassLoss loss) {
  const int64_t* label = labels.data<int64_t>();
  if (!loss.takes_logits) {
    fill(out, 0);
    return for_each_label(out, labels,
                          [=, to = out.data<T>(), stride = out.strides[1]](int64_t at, int64_t first_score) {
                            if (loss.counts(label[at])) to[first_score + label[at] * stride] = -grad[at];
                          });
  }
  for_each_line_tile<T>({.out = &out, .in = &scores, .per_line = &labels}, 1,
                        [=](const LineTile<T>& tile, PerLine places) {
                          T factors[most_tile_lines];
                          for (int64_t line = 0; line < tile.lines; ++line) factors[line] = grad[places[line]];
                          softmax_kernels<T>().softmax(tile, T(loss.spread()), factors);
                          for (int64_t line = 0; line < tile.lines; ++line) {
                            if (const int64_t own = label[places[line]]; loss.counts(own)) {
                              tile.out[tile.offset(line, own)] -= T(loss.peak()) * factors[line];
                            } else {
                              for (int64_t place = 0; place < tile.length; ++place)
                                tile.out[tile.offset(line, place)] = 0;
                            }
                          }
                        });
}

}  // namespace

void CpuBackend::class_loss(const Array& losses, const Array& counted, const Array& scores, const Array& labels,
                            const ClassLoss& loss) {
  with_real_type(scores.dtype,
                 [&]<class T>(T) { label_losses(losses.data<T>(), counted.data<T>(), scores, labels, loss); });
}

void CpuBackend::class_loss_backward(const Array& out, const Array& grad, const Array& scores, const Array& labels,
                                     const ClassLoss& loss) {
  with_real_type(scores.dtype, [&]<class T>(T) { score_gradients<T>(out, grad.data<T>(), scores, labels, loss); });
}

}  // namespace hem::detail::cpu

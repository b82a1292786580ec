#include "cpu/src/convolution/epilogue.hpp"

#include <algorithm>
#include <utility>

#include "cpu/src/activation.hpp"
#include "cpu/src/copy.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

template <class T>
void EpilogueRun<T>::start(int64_t offset, int64_t pixels, int64_t first_channel, int64_t last_channel) const {
  T zero = 0;
  const int64_t columns = last_channel - first_channel;
  if (bias_ == nullptr && columns == channels_)
    return static_cast<void>(std::fill_n(out_ + offset, pixels * columns, zero));
  const StridedMatrix from =
      bias_ != nullptr ? StridedMatrix{const_cast<T*>(bias(first_channel)), 0, 1} : StridedMatrix{&zero, 0, 0};
  copy_matrix({out_ + offset + first_channel, channels_, 1}, from, pixels, columns, dtype_of<T>());
}

template <class T>
void EpilogueRun<T>::finish(std::span<const int64_t> offsets, int64_t first_channel, int64_t last_channel) const {
  for (std::size_t first = 0, last = 1; has_work() && first < offsets.size(); first = last++) {
    const int64_t step = last < offsets.size() ? offsets[last] - offsets[first] : 0;
    while (last < offsets.size() && offsets[last] - offsets[last - 1] == step) ++last;
    finish_evenly_spaced(offsets[first] + first_channel, static_cast<int64_t>(last - first), step,
                         last_channel - first_channel);
  }
}

template <class T>
void EpilogueRun<T>::apply_to_all(int64_t pixels) const {
  if (bias_ == nullptr && !has_work()) return;
  parallel_for(pixels, channels_, [&](int64_t first, int64_t last) {
    T* values = out_ + first * channels_;
    if (bias_ != nullptr) {
      elementwise_kernels<T>().map(MapOp::Add, {.out = values,
                                                .out_stride = channels_,
                                                .inputs = {{values, channels_}, {bias_, 0}},
                                                .rows = last - first,
                                                .columns = channels_});
    }
    finish(first * channels_, last - first, 0, channels_);
  });
}

template <class T>
void EpilogueRun<T>::finish_evenly_spaced(int64_t offset, int64_t rows, int64_t step, int64_t columns) const {
  if (!has_work()) return;
  if (step == columns) columns *= std::exchange(rows, 1);
  MapTile<T> tile{
      .out = out_ + offset, .out_stride = step, .inputs = {{out_ + offset, step}}, .rows = rows, .columns = columns};
  if (residual_ != nullptr) {
    tile.inputs[1] = {residual_ + offset, step};
    elementwise_kernels<T>().map(MapOp::Add, tile);
  }
  if (activation_) activate(*activation_, tile);
}

template class EpilogueRun<float>;
template class EpilogueRun<double>;

}  // namespace hem::detail::cpu

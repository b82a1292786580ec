// A convolution's bias, residual and activation, as one pass over its result. A thread takes one Vec of channels.

#include "cuda/src/convolution/algorithms.hpp"
#include "cuda/src/convolution/finish.hpp"
#include "cuda/src/vectorized.hpp"

namespace hem::detail::cuda {
namespace {

template <class V>
void finish_in_place(const Gpu& gpu, const Array& result, const Finish<typename V::Lane>& finish) {
  if (finish.does_nothing()) return;
  V* values = result.data<V>();
  const int64_t pixel_vecs = result.shape[1] / V::width;
  launch(gpu, result.numel() / V::width, [=] HEM_PORTABLE(int64_t index) {
    int64_t pixel = index;
    const int64_t channel = unravel(pixel, pixel_vecs) * V::width;
    const V sums = values[index];
    values[index] =
        V::from_lanes([&](int lane) { return finish(sums[lane], channel + lane, index * V::width + lane); });
  });
}

}  // namespace

void apply_epilogue(const Gpu& gpu, const ConvolutionCall& call) {
  const Array& result = call.result();
  with_real_vec(result.dtype, result.shape[1], {result.data()},
                [&]<class V>(V) { finish_in_place<V>(gpu, result, Finish<typename V::Lane>(call.epilogue)); });
}

}  // namespace hem::detail::cuda

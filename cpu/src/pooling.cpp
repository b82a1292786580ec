// Max pooling from (batch, input pixels, channels) to (batch, output pixels, channels), and its derivatives. A Stencil
// lists the taps of each pixel, so no padded copy is made. The forward pass records in `argmax` which tap won. The
// backward pass runs over the inputs, each of which collects the gradients of the windows that it won, so no two
// threads write to one element.

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/pooling_kernels.hpp"
#include "cpu/src/stencil.hpp"

namespace hem::detail::cpu {
namespace {

void for_each_region(const Window& window, Stencil::Direction direction, FunctionRef<const IndirectRows&> kernel) {
  constexpr int64_t wanted_pixels = 128;
  const Stencil stencil(window, direction, window.channels, window.channels);
  stencil.for_each(ceil_div(wanted_pixels, window.output_pixels()), window.channels * window.taps(), kernel);
}

}  // namespace

void CpuBackend::max_pool(const Array& out, const Array& argmax, const Array& in, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_region(window, Stencil::Direction::Forward, [&](const IndirectRows& rows) {
      pooling_kernels<T>().max_pool(out.data<T>(), argmax.data<T>(), in.data<T>(), rows, window.channels);
    });
  });
}

void CpuBackend::max_pool_backward(const Array& out, const Array& grad, const Array& argmax, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_region(window, Stencil::Direction::Backward, [&](const IndirectRows& rows) {
      pooling_kernels<T>().max_pool_backward(out.data<T>(), grad.data<T>(), argmax.data<T>(), rows, window.channels);
    });
  });
}

void CpuBackend::max_pool_gather(const Array& out, const Array& in, const Array& argmax, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_region(window, Stencil::Direction::Forward, [&](const IndirectRows& rows) {
      pooling_kernels<T>().max_pool_gather(out.data<T>(), in.data<T>(), argmax.data<T>(), rows, window.channels);
    });
  });
}

}  // namespace hem::detail::cpu

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/stencil.hpp"

namespace hem::detail::cpu {
namespace {

void for_each_rows(const Window& window, Stencil::Direction direction, Callback<const Rows&> kernel) {
  constexpr int64_t wanted_pixels = 128;
  const Stencil stencil(window, direction, window.channels, window.channels);
  stencil.for_each(ceil_div(wanted_pixels, window.output_pixels()), window.channels * window.taps(), kernel);
}

}  // namespace

void CpuBackend::max_pool(const Array& out, const Array& choice, const Array& in, const Window& window) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_rows(window, Stencil::Direction::Forward, [&](const Rows& rows) {
      kernels<T>().max_pool(out.data<T>(), choice.data<T>(), in.data<T>(), rows, window.channels);
    });
  });
}

void CpuBackend::route(const Array& out, const Array& in, const Array& choice, const Window& window, bool adjoint) {
  with_real_type(out.dtype, [&]<class T>(T) {
    for_each_rows(window, adjoint ? Stencil::Direction::Backward : Stencil::Direction::Forward, [&](const Rows& rows) {
      kernels<T>().route(out.data<T>(), in.data<T>(), choice.data<T>(), rows, window.channels, adjoint);
    });
  });
}

}  // namespace hem::detail::cpu

// Running sums, running products and the recurrence that covers both. Floats are carried in double, as in PyTorch.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t block = 256;  // of neighbouring lines, which advance together

// `advance(carried, at)` takes a line's value past the element at that offset.
template <class T, class Carried, class Advance>
void scan_lines(T* out, AxisSplit axes, bool reverse, Carried start, const Advance& advance) {
  const int64_t blocks = ceil_div(axes.inner, block);
  const int64_t step = reverse ? -axes.inner : axes.inner;
  parallel_for(axes.outer * blocks, 2 * axes.length * std::min(block, axes.inner), [&](int64_t first, int64_t last) {
    Carried carried[block];
    for (int64_t task = first; task < last; ++task) {
      int64_t outer = task;
      const int64_t column = unravel(outer, blocks) * block;
      const int64_t width = std::min(block, axes.inner - column);
      int64_t at = (outer * axes.length + (reverse ? axes.length - 1 : 0)) * axes.inner + column;
      if (width == 1) {  // so that the one value stays in a register
        Carried value = start;
        for (int64_t left = axes.length; left > 0; --left, at += step)
          out[at] = static_cast<T>(value = advance(value, at));
        continue;
      }
      std::fill_n(carried, width, start);
      for (int64_t left = axes.length; left > 0; --left, at += step) {
        for (int64_t i = 0; i < width; ++i) out[at + i] = static_cast<T>(carried[i] = advance(carried[i], at + i));
      }
    }
  });
}

}  // namespace

void CpuBackend::scan(const Array& out, const Array& factors, const Array& terms, AxisSplit axes, bool reverse) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    using Carried = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
    const T* factor = factors.data<T>();
    const T* term = terms.data<T>();
    const auto run = [&](Carried start, const auto& advance) {
      scan_lines(out.data<T>(), axes, reverse, start, advance);
    };
    if (factor == nullptr) return run(0, [=](Carried sum, int64_t at) { return sum + term[at]; });
    if (term == nullptr) return run(1, [=](Carried product, int64_t at) { return product * factor[at]; });
    run(0, [=](Carried value, int64_t at) { return value * factor[at] + term[at]; });
  });
}

}  // namespace hem::detail::cpu

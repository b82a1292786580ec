#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/flat_view.hpp"

namespace hem::detail::cpu {

void CpuBackend::generate(const Array& out, const Sequence& sequence) {
  constexpr int64_t draw_cost = 16;
  const Elements elements{out.data(), out.dtype};
  parallel_for_elements(out.numel(), draw_cost, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) sequence.store(elements, index);
  });
}

}  // namespace hem::detail::cpu

// One optimizer step. A parameter, its gradient and its moments are dense in one layout, so each is a flat array, and
// one fused pass updates them all. UpdateFactors holds the formula, which covers every optimizer.

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/flat_view.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"

namespace hem::detail::cpu {

void CpuBackend::update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) {
  constexpr int64_t update_cost = 4;
  for (const ParameterUpdate& update : updates) {
    const double step = ++*update.steps.data<double>();
    with_real_type(update.parameter.dtype, [&]<class T>(T) {
      const double* rates = update.rates.data<double>();
      const UpdateFactors<T> factors(rule, rates[0], rates[1], step);
      parallel_for_elements(update.parameter.numel(), update_cost, [&](int64_t first, int64_t last) {
        const auto part = [first](const Array& array) { return array.defined() ? array.data<T>() + first : nullptr; };
        elementwise_kernels<T>().update(part(update.parameter), part(update.grad), part(update.first_moment),
                                        part(update.second_moment), last - first, factors);
      });
    });
  }
}

}  // namespace hem::detail::cpu

// One optimizer step. A parameter, its gradient and its moments are dense in one layout, so each is a flat array, and
// one fused pass updates them all. UpdateFactors holds the formula, which covers every optimizer.

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {

void CpuBackend::update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) {
  constexpr int64_t task_size = 512;
  constexpr int64_t update_cost = 4;
  for (const ParameterUpdate& update : updates) {
    const double step = ++*update.steps.data<double>();
    with_real_type(update.parameter.dtype, [&]<class T>(T) {
      const double* rates = update.rates.data<double>();
      const UpdateFactors<T> factors(rule, rates[0], rates[1], step);
      const int64_t count = update.parameter.numel();
      parallel_for(ceil_div(count, task_size), task_size * update_cost, [&](int64_t first_task, int64_t last_task) {
        const int64_t first = first_task * task_size;
        const int64_t last = lesser(last_task * task_size, count);
        const auto part = [first](const Array& array) { return array.defined() ? array.data<T>() + first : nullptr; };
        elementwise_kernels<T>().update(part(update.parameter), part(update.grad), part(update.first_moment),
                                        part(update.second_moment), last - first, factors);
      });
    });
  }
}

}  // namespace hem::detail::cpu

#pragma once

// The vector loops of the elementwise ops and the optimizer step, over `count` contiguous elements. The formulas are
// those of framework/src/kernels/, which the GPU uses too. The op is chosen once, outside the loop.

#include "cpu/src/simd/elementwise_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T, class Formula>
[[gnu::flatten, gnu::noinline]] void map_formula(Formula formula, T* out, const T* const* operands, int64_t count) {
  const T* const inputs[max_operands] = {operands[0], operands[1], operands[2]};
  for_each_vector<T>(count, [&](int64_t index, auto access) {
    access.store(out + index,
                 evaluate<Vector<T>>(formula, [&](int operand) { return access.load(inputs[operand] + index); }));
  });
}

template <class T>
void map(MapOp op, T* out, const T* const* inputs, int64_t count) {
  with_formula<Vector<T>>(op, [=](const auto& formula) { map_formula(formula, out, inputs, count); });
}

template <class T>
void update(T* parameter, const T* grad, T* first, T* second, int64_t count, const UpdateFactors<T>& factors_ref) {
  const UpdateFactors<T> factors = factors_ref;
  for_each_vector<T>(count, [&](int64_t index, auto access) {
    factors.template apply<Vector<T>>(parameter, grad, first, second, index, access);
  });
}

template <class T>
inline constexpr RealElementwiseKernels<T> real_elementwise_table{.map = map<T>, .update = update<T>};

inline constexpr ElementwiseKernels elementwise_table{
    .real = {real_elementwise_table<float>, real_elementwise_table<double>}};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE

#pragma once

// The vector loops of the elementwise ops and the optimizer step. The formulas are
// those of framework/src/kernels/, which the GPU uses too. The op is chosen once, outside the loop.

#include "cpu/src/simd/copy.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// An operand that broadcasts is repeated into one vector in memory, and a mask of 0 on the index keeps the loads there.
// So one loop serves every mix of operands.
template <class T, class Formula>
[[gnu::flatten, gnu::noinline]] void map_formula(Formula formula, const MapTile<T>& tile) {
  constexpr int operands = operand_count<Vector<T>, Formula>;
  const int64_t columns = tile.columns;
  alignas(sizeof(Vector<T>)) T repeated[operands][lanes<T>];
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* inputs[operands];
    int64_t masks[operands];
#pragma GCC unroll 4
    for (int i = 0; i < operands; ++i) {
      const T* start = tile.inputs[i].data + row * tile.inputs[i].row_stride;
      Vector<T>(*start).store_aligned(repeated[i]);
      inputs[i] = tile.inputs[i].broadcasts ? repeated[i] : start;
      masks[i] = tile.inputs[i].broadcasts ? 0 : -1;
    }
    T* out = tile.out + row * tile.out_stride;
    for (int64_t column = 0; column < columns; column += lanes<T>) {
      const Clipped<T> access{columns - column};
      const auto operand = [&](int i) { return access.load(inputs[i] + (column & masks[i])); };
      access.store(out + column, evaluate<Vector<T>>(formula, operand));
    }
  }
}

template <class T>
void map(MapOp op, const MapTile<T>& tile) {
  with_formula<Vector<T>>(op, [&](const auto& formula) { map_formula(formula, tile); });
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
    .real = {real_elementwise_table<float>, real_elementwise_table<double>},
    .to_floats = to_floats,
    .from_floats = from_floats,
    .shuffle_bytes = shuffle<std::uint8_t>,
    .shuffle_words = shuffle<std::uint32_t>};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE
